import { call } from "../api.mjs";
import { h } from "../dom.mjs";
import { duration, elapsed, stackName, words } from "../format.mjs";
import { ago, badge, empty, heading, href, muted, pager, requestHref, table, timeLeft } from "../widgets.mjs";

/** @typedef {{Operations: import("../api.mjs").Operation[], NextCursor?: string}} List */

const STATUSES = ["PENDING", "SUCCESS", "FAILED"];
const FIRST_REQUEST = "stackhand send create --token queue:resources --type Custom::Echo --url";

/** @type {import("../widgets.mjs").Page} */
export const requests = ({ query }) => async () => {
  const { Operations, NextCursor } = await find(query);
  const isFiltered = Object.values(query).some(Boolean);
  const nothing = isFiltered
    ? empty("No request matches", "Ids, names and types must match whole, and in the same case.")
    : empty("No requests yet", "They appear here as they arrive. To send one:", `${FIRST_REQUEST} ${location.origin}${location.pathname}`);
  const list = table(Operations, requestHref, [
    ["Status", (row) => badge(row.Status), "tight"],
    ["Resource", (row) => h("a", { href: requestHref(row) }, row.LogicalResourceId), "name"],
    ["Request", (row) => [muted(`${row.RequestType} `), row.ResourceType], "name"],
    ["Stack", stackName, "name"],
    ["Detail", (row) => (row.FinishedAt ? (row.ReplyError ?? row.Reason ?? row.PhysicalResourceId) : timeLeft(row)), "rest"],
    ["Took", (row) => row.FinishedAt && duration(elapsed(row.CreatedAt, row.FinishedAt)), "number"],
    ["Arrived", (row) => ago(row.CreatedAt), "number"],
  ], nothing);
  return {
    title: "Requests",
    content: [
      heading("Requests"),
      filters(query, isFiltered),
      h("section", { class: "panel", "aria-label": "Requests" }, list, pager("requests", query, NextCursor)),
    ],
  };
};

/**
 * One field stands for a stack's name and for its id.
 * @param {Record<string, string>} query
 * @returns {Promise<List>}
 */
async function find({ Stack, Status, ResourceType, RequestId, cursor }) {
  const rest = { Status, ResourceType, RequestId, cursor };
  /** @type {List} */
  const byName = await call("GET", ["operations"], { ...rest, StackName: Stack });
  return Stack && byName.Operations.length === 0 ? call("GET", ["operations"], { ...rest, StackId: Stack }) : byName;
}

/**
 * @param {Record<string, string>} query
 * @param {boolean} isFiltered
 */
function filters(query, isFiltered) {
  const onsubmit = (/** @type {Event & {target: HTMLFormElement}} */ event) => {
    event.preventDefault();
    const entries = [...new FormData(event.target)].map(([name, value]) => [name, String(value).trim()]);
    location.hash = href(["requests"], Object.fromEntries(entries));
  };
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) => target.form?.requestSubmit();
  /** @type {(label: string, name: string, placeholder: string) => Node} */
  const field = (label, name, placeholder) =>
    h("label", {}, label, h("input", { name, placeholder, value: query[name], autocomplete: "off", spellcheck: "false" }));
  return h("form", { class: "filters", role: "search", onsubmit },
    field("Stack", "Stack", "Name or id"),
    field("Type", "ResourceType", "Custom::Database"),
    field("RequestId", "RequestId", "The whole id"),
    h("label", {}, "Status", h("select", { name: "Status", onchange },
      h("option", { value: "" }, "Any"),
      STATUSES.map((status) => h("option", { value: status, selected: status === query.Status }, words(status))))),
    h("button", {}, "Search"),
    isFiltered && h("a", { class: "button", href: href(["requests"]) }, "Clear"));
}
