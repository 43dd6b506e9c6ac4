// Hosts one Node handler for a Stackhand worker, with built-in modules alone.
//
// Descriptor 3 carries one JSON object a line. The worker sends the settings, and then calls; each call is answered
// with its `id` and a `result` or an `error`. An `error` with no `id` says that the handler did not load.
// A call may also `ask` the worker something, which comes back with the same `question` number.
"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");
const fs = require("node:fs");
const Module = require("node:module");
const net = require("node:net");
const path = require("node:path");
const { pathToFileURL } = require("node:url");

/** @typedef {{id: number, entry: string, event: any, requestId: string, deadline: number, logStream: string}} Call */
/** @typedef {(error?: unknown, result?: unknown) => void} Callback */

const MAX_TEXT = 8000;
/** How long a call goes on after a success callback, if an open handle keeps the event loop from emptying. */
const AFTER_CALLBACK_MS = 5000;
const channel = new net.Socket({ fd: 3, allowHalfOpen: true });
/** @type {AsyncLocalStorage<{id: number, replies: Promise<unknown>[], onReply?: () => void}>} */
const currentCall = new AsyncLocalStorage();
/** @type {Set<() => void>} What to do for each open call once the event loop has nothing left. */
const whenIdle = new Set();
/** @type {Map<number, (reply: any) => void>} */
const questions = new Map();
let questionsAsked = 0;
/** @type {any} */
let settings;
/** @type {Record<string, any>} */
const entries = {};
/** @type {Record<string, any>} */
const bundled = {};

// Integers that a double cannot hold travel through JSON.parse and JSON.stringify as marked strings.
const MARK = `bigint-${Math.random()}:`;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const MARKED = new RegExp(`"${MARK}(-?\\d+)"`, "g");

function decode(/** @type {string} */ line) {
  // Code from Lambda and Function Compute has only ever met doubles.
  if (!["plain", "kyku"].includes(settings?.style) || !/\d{16}/.test(line)) return JSON.parse(line);
  const marked = line.replace(STRING_OR_NUMBER, (token) =>
    /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${MARK}${token}"` : token,
  );
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(MARK) ? BigInt(value.slice(MARK.length)) : value,
  );
}

function encode(/** @type {unknown} */ result) {
  /** @this {any} */
  function mark(/** @type {string} */ key, /** @type {unknown} */ value) {
    if (typeof value === "number" && !Number.isFinite(value)) throw new TypeError(`${key} is ${value}`);
    return typeof this[key] === "bigint" ? MARK + this[key] : value;
  }
  return (JSON.stringify(result, mark) ?? "null").replace(MARKED, "$1");
}

function sendText(/** @type {number | null} */ id, /** @type {string} */ kind, /** @type {string} */ text) {
  channel.write(`${JSON.stringify({ id, [kind]: Buffer.from(text.slice(0, MAX_TEXT)).toString() })}\n`);
}

function sendError(/** @type {number | null} */ id, /** @type {string} */ prefix, /** @type {unknown} */ error) {
  console.error(error);
  const isPlainObject = typeof error === "object" && !(error instanceof Error);
  sendText(id, "error", prefix + (isPlainObject ? require("node:util").inspect(error) : String(error)));
}

function ask(/** @type {number} */ id, /** @type {string} */ kind, /** @type {unknown} */ about) {
  const question = ++questionsAsked;
  channel.write(`${encode({ id, ask: { question, kind, about: about ?? null } })}\n`);
  return new Promise((resolve, reject) => {
    questions.set(question, ({ answer, error }) => (error ? reject(new Error(error)) : resolve(answer)));
  });
}

/** When calls share the process, says whose each line is. */
function attributeOutput(/** @type {any} */ stream) {
  const write = stream.write.bind(stream);
  stream.write = (/** @type {string | Uint8Array} */ chunk, /** @type {any[]} */ ...rest) => {
    const call = currentCall.getStore();
    if (!call) return write(chunk, ...rest);
    const text = typeof chunk === "string" ? chunk : Buffer.from(chunk).toString();
    for (let at = 0; at < text.length; at += MAX_TEXT) sendText(call.id, "log", text.slice(at, at + MAX_TEXT));
    rest.find((argument) => typeof argument === "function")?.();
    return true;
  };
}

/** Notes that the current call has begun a reply, which is over once `sent` resolves. */
function noteReply(/** @type {Promise<unknown>} */ sent) {
  const call = currentCall.getStore();
  call?.replies.push(sent);
  call?.onReply?.();
}

/** Much code replies over TLS to port 443, whatever the URL says. Only a request for the reply's path is turned. */
function catchReplies(/** @type {string} */ address, /** @type {string} */ replyPath) {
  const [host, port] = address.split(":");
  const http = require("node:http");
  const plainRequest = http.request;
  for (const client of /** @type {any[]} */ ([http, require("node:https")])) {
    const original = client.request;
    client.request = (/** @type {any[]} */ ...all) => {
      const isUrl = typeof all[0] === "string" || all[0] instanceof URL;
      const url = isUrl ? require("node:url").urlToHttpOptions(new URL(all[0])) : {};
      const options = { ...url, ...all.slice(isUrl ? 1 : 0).find((argument) => typeof argument === "object") };
      const isReply = (options.hostname ?? options.host)?.split(":")[0] === host && options.path?.startsWith(replyPath);
      if (!isReply) return original(...all);
      const { method, headers } = options;
      const callback = all.find((argument) => typeof argument === "function");
      const request = plainRequest({ host, port, path: options.path, method, headers, agent: false }, callback);
      const closed = new Promise((resolve) => request.on("close", resolve).on("socket", (s) => s.on("end", resolve)));
      noteReply(closed);
      return request;
    };
  }
  Module.syncBuiltinESMExports();
  const originalFetch = globalThis.fetch;
  if (!originalFetch) return;
  globalThis.fetch = (target, options) => {
    const response = originalFetch(target, options);
    const url = target instanceof Request ? target.url : String(target);
    // The handler gets a promise of its own, so that a rejection which it ignores is still reported.
    if (url.startsWith(`http://${address}${replyPath}`)) noteReply(response.catch(() => {}));
    return response.then();
  };
}

/** Offers the bundled modules to `require` and `import`. An installed one wins, except for Kyku's registry. */
function bundle(/** @type {Record<string, string>} */ sources) {
  /** @type {Record<string, string>} */
  const urls = {};
  const asUrl = (/** @type {string} */ source) => `data:text/javascript,${encodeURIComponent(source)}`;
  Object.defineProperty(globalThis, Symbol.for("stackhand"), { value: bundled });
  for (const [name, source] of Object.entries(sources)) {
    new Function("exports", "require", source)((bundled[name] = {}), require);
    urls[name] = asUrl(`const all = globalThis[Symbol.for("stackhand")][${JSON.stringify(name)}];
      export default all; export const { ${Object.keys(bundled[name])} } = all;`);
  }
  const ownName = (/** @type {string} */ name) => name.replace(/^\.\/|\.m?js$/g, "");
  const always = settings.style === "kyku";
  const loader = /** @type {any} */ (Module);
  const load = loader._load;
  loader._load = (/** @type {string} */ name, /** @type {any[]} */ ...rest) => {
    if (!Object.hasOwn(bundled, ownName(name))) return load(name, ...rest);
    try {
      return always ? bundled[ownName(name)] : load(name, ...rest);
    } catch (error) {
      if (/** @type {any} */ (error).code === "MODULE_NOT_FOUND") return bundled[ownName(name)];
      throw error;
    }
  };
  const hooks = `const urls = new Map(${JSON.stringify(Object.entries(urls))});
    export async function resolve(name, context, next) {
      const url = urls.get((${ownName})(name));
      if (url && ${always}) return { url, shortCircuit: true };
      try { return await next(name, context); } catch (error) { if (url) return { url }; throw error; }
    }`;
  Module.register(asUrl(hooks));
}

/** Loads `folder/file.export`, or for `file` alone, the whole module. */
async function load(/** @type {string} */ entry, /** @type {boolean} */ isModule) {
  const [name, ...keys] = isModule ? [path.basename(entry)] : path.basename(entry).split(".");
  const stem = path.resolve(path.dirname(entry), name);
  const file = ["", ".js", ".mjs", ".cjs"]
    .map((extension) => stem + extension)
    .find((candidate) => fs.statSync(candidate, { throwIfNoEntry: false })?.isFile());
  if (!file) throw new Error(`there is no ${stem}.js, .mjs or .cjs`);
  const loaded = await import(pathToFileURL(file).href);
  const dig = (/** @type {any} */ from) => keys.reduce((value, key) => value?.[key], from);
  const found = dig(loaded) ?? dig(loaded.default);
  if (found === undefined) throw new Error(`${file} does not export ${keys.join(".")}`);
  return found;
}

function lambdaContext(/** @type {Call} */ call, /** @type {Callback} */ done) {
  return {
    awsRequestId: call.requestId,
    functionName: settings.function.name,
    functionVersion: "$LATEST",
    invokedFunctionArn: settings.function.arn,
    memoryLimitInMB: String(settings.function.memory),
    logGroupName: settings.function.logGroup,
    logStreamName: call.logStream,
    callbackWaitsForEmptyEventLoop: true,
    getRemainingTimeInMillis: () => Math.max(0, call.deadline - Date.now()),
    done,
    succeed: (/** @type {unknown} */ result) => done(null, result),
    fail: (/** @type {unknown} */ error) => done(error ?? "the handler called context.fail()"),
  };
}

function fcContext(/** @type {string} */ requestId) {
  const { name, handler, memory, timeout, service, region, account } = settings.function;
  return {
    requestId,
    credentials: {
      accessKeyId: process.env.ALIBABA_CLOUD_ACCESS_KEY_ID ?? "",
      accessKeySecret: process.env.ALIBABA_CLOUD_ACCESS_KEY_SECRET ?? "",
      securityToken: process.env.ALIBABA_CLOUD_SECURITY_TOKEN ?? "",
    },
    function: { name, handler, memory, timeout },
    service: { name: service, logProject: "", logStore: "", qualifier: "LATEST", versionId: "" },
    region,
    accountId: account,
    tracing: {},
    logger: console,
  };
}

/**
 * Runs a function that ends by its promise, by `done`, or by leaving the event loop empty.
 * `later` waits for an empty loop too, but not after an error, past a reply, or for longer than a grace period.
 */
function settle(/** @type {(done: Callback, later: Callback) => any} */ start) {
  /** @type {() => void} */
  let onIdle;
  const call = currentCall.getStore();
  return new Promise((resolve, reject) => {
    /** @type {Callback} */
    const done = (error, result) => (error == null ? resolve(result) : reject(error));
    /** @type {Parameters<Callback>} */
    let atIdle = [];
    whenIdle.add((onIdle = () => done(...atIdle)));
    channel.unref();
    let isAsync = false;
    /** @type {Callback} */
    const later = (...outcome) => {
      if (isAsync || outcome[0] != null) return done(...outcome);
      atIdle = outcome;
      // A function that calls back before its first `await` turns out to be async only afterwards.
      const finish = () => queueMicrotask(() => isAsync || done(...outcome));
      if (call?.replies.length) return finish();
      if (call) call.onReply = finish;
      setTimeout(finish, AFTER_CALLBACK_MS).unref();
    };
    const returned = start(done, later);
    if (typeof returned?.then !== "function") return;
    isAsync = true;
    if (atIdle.length === 0) atIdle = [new Error("the handler's promise never settled")];
    returned.then(resolve, reject);
  }).finally(() => {
    whenIdle.delete(onIdle);
    if (whenIdle.size === 0) channel.ref();
  });
}

function invoke(/** @type {Call} */ call) {
  const handler = entries[call.entry];
  switch (settings.style) {
    case "plain":
      return settle(async () => handler(call.event));
    case "kyku":
      return bundled["@kykucloud/types"].run(call.event, entries.clients, ask.bind(null, call.id));
    case "fc":
      return settle((done) => handler(Buffer.from(call.event), fcContext(call.requestId), done));
    default:
      return settle((done, later) => {
        const context = lambdaContext(call, done);
        /** @type {Callback} */
        const callback = (...outcome) => (context.callbackWaitsForEmptyEventLoop ? later : done)(...outcome);
        return handler(call.event, context, callback);
      });
  }
}

async function answer(/** @type {Call} */ call) {
  let stage = "";
  try {
    const repliesItself = Boolean(settings.replyAddress);
    // A reply that was started but not awaited still counts.
    const result = await invoke(call).finally(() => Promise.all(currentCall.getStore()?.replies ?? []));
    stage = "The handler's result is not JSON: ";
    const text = encode(repliesItself ? null : result);
    if (Buffer.byteLength(text) > settings.maxOutput) sendText(call.id, "error", settings.tooLarge);
    else channel.write(`{"id":${call.id},"result":${text}}\n`);
  } catch (error) {
    sendError(call.id, stage, error);
  }
}

async function runHook(/** @type {string} */ name) {
  if (entries[name]) await settle((done) => entries[name](fcContext(name), done));
}

async function start() {
  // `node -e` leaves these global, which would make an ES module believe that it is CommonJS.
  for (const name of ["module", "exports", "require", "__filename", "__dirname"]) Reflect.deleteProperty(globalThis, name);
  process.execArgv.splice(-2);
  process.on("beforeExit", () => whenIdle.forEach((finish) => finish()));
  // So that logging a request with JSON.stringify does not throw on a large integer.
  /** @type {any} */ (BigInt.prototype).toJSON = function () {
    return this.toString();
  };
  if (settings.concurrency > 1) [process.stdout, process.stderr].forEach(attributeOutput);
  if (settings.replyAddress) catchReplies(settings.replyAddress, settings.replyPath);
  if (Object.keys(settings.modules).length > 0) bundle(settings.modules);
  for (const [name, entry] of Object.entries(settings.entries)) {
    if (entry) entries[name] = await load(entry, settings.style === "kyku" && name === "main");
  }
  await runHook("initializer");
}

/** @type {Promise<boolean>} */
let started;

function receive(/** @type {string} */ line) {
  const message = decode(line);
  if (!settings) {
    settings = message;
    started = start().then(
      () => true,
      (error) => (sendError(null, "The handler did not load: ", error), false),
    );
  } else if (message.question) {
    questions.get(message.question)?.(message);
    questions.delete(message.question);
  } else {
    started.then((ok) => (ok ? currentCall.run({ id: message.id, replies: [] }, answer, message) : undefined));
  }
}

// Not `readline`, which in some versions also breaks a line at U+2028.
let partial = "";
channel.setEncoding("utf8").on("data", (/** @type {string} */ chunk) => {
  const lines = chunk.split("\n");
  lines[0] = partial + lines[0];
  partial = lines.pop() ?? "";
  lines.forEach(receive);
});
channel.on("end", () => runHook("preStop").catch(console.error).finally(process.exit));
