// What a Kyku-style handler imports from `@kykucloud/types`, and the context that it is called with.
"use strict";

/** @typedef {{apply: (context: object) => any, destroy?: (context: object) => any}} Handler */

/** @type {Map<string, Handler>} */
const handlers = new Map();
/** @type {WeakSet<object>} */
const secrets = new WeakSet();

exports.CustomResourceRegistry = {
  register: (/** @type {string} */ id, /** @type {Handler} */ handler) => void handlers.set(id, handler),
};

/** The file that registers a handler may also declare resources. Here the stack does that. */
exports.CustomResource = class {
  constructor(/** @type {object} */ config) {
    Object.assign(this, config);
  }
};

/** Marks a value as secret. A boxed string still works in a template literal. */
exports.setSecret = (/** @type {unknown} */ value) => {
  const marked = Object(structuredClone(value));
  secrets.add(marked);
  return Object.defineProperty(marked, "__secret", { value: true });
};

/** @returns {unknown} `value` with each secret as `{__secret: …}`, which the worker encrypts. */
function wrapSecrets(/** @type {any} */ value) {
  if (value === null || typeof value !== "object") return value;
  if (secrets.has(value)) return { __secret: value.valueOf() };
  if (Array.isArray(value)) return value.map(wrapSecrets);
  if (typeof value.toJSON === "function") return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, wrapSecrets(item)]));
}

/**
 * @param {{action: "apply" | "destroy", handlerId: string, context: object}} event
 * @param {Record<string, () => any> | undefined} factories
 * @param {(kind: string, question: unknown) => Promise<unknown>} ask
 */
exports.run = async ({ action, handlerId, context }, factories, ask) => {
  const handler = handlers.get(handlerId);
  if (!handler) {
    throw new Error(`no handler is registered as "${handlerId}" (registered: ${[...handlers.keys()].join(", ")})`);
  }
  /** @type {Promise<unknown>[]} */
  const hidden = [];
  const helpers = {
    log: (/** @type {string} */ message) => console.log(message),
    setSecret(/** @type {unknown} */ value) {
      // The worker hears at once, so that the value stays out of the log even if `apply` then throws.
      hidden.push(ask("hide", value));
      return exports.setSecret(value);
    },
    getOutput: (/** @type {string} */ resourceId, /** @type {string} */ key) => ask("output", [resourceId, key]),
    getClient(/** @type {string} */ name) {
      if (factories && Object.hasOwn(factories, name)) return factories[name]();
      throw new Error(`no client factory "${name}" is configured: export one, and name it in the handler's \`clients\``);
    },
  };
  const result = await handler[action]?.({ ...context, ...helpers });
  await Promise.all(hidden);
  return action === "apply" ? wrapSecrets(result) : null;
};
