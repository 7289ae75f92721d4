// Runs a user's JavaScript or TypeScript function for evalpipe, over JSON lines. Node's own modules only.
//
// The binary embeds this file and runs it with `node -e`. It only adapts calling conventions: what a
// result means is decided in Rust. The wrapper keeps its names out of the user's global scope.
(() => {
  "use strict";

  const fs = require("node:fs");
  const modules = require("node:module");
  const path = require("node:path");
  const { pathToFileURL } = require("node:url");

  const SOURCE_FILE = /\.[cm]?[jt]sx?$/i;
  const TYPESCRIPT = /\.[cm]?tsx?$/i;
  const RESPONSE = ["response", "answer", "output"];
  const ROLES = [
    ...RESPONSE,
    ...["id", "query", "question", "input", "ground_truth", "reference", "expected"],
    ...["context", "contexts", "messages", "conversation", "tool_calls", "tool_definitions"],
  ];
  // Parameters that get the whole row.
  const BUNDLES = ["row", "data"];
  const OUTAGE_NAMES =
    /Connect|Timeout|RateLimit|Throttl|Unavailable|Overloaded|ECONN|ETIMEDOUT|ENOTFOUND|EAI_AGAIN|UND_ERR/;
  const OUTAGE_STATUSES = [408, 429, 500, 502, 503, 504, 529];
  const MOST_CAUSES = 10;
  // A comment, a string, a name, an operator that matters here, or any other character.
  const TOKEN =
    /\/\/.*|\/\*[^]*?\*\/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|`(?:\\.|[^`\\])*`|[\p{ID_Continue}$]+|=>|\.\.\.|\S/gu;

  /** A mistake that needs no stack trace. */
  class UnusableError extends Error {}

  /** TypeScript projects import "./util" or "./util.js" where the file is util.ts. */
  function resolveAsTypeScriptDoes(specifier, context, next) {
    try {
      return next(specifier, context);
    } catch (error) {
      if (!specifier.startsWith(".") || !TYPESCRIPT.test(context.parentURL ?? "")) throw error;
      const stem = specifier.replace(/\.js$/, "");
      const found = [`${stem}.ts`, `${stem}/index.ts`, `${stem}.js`].find((name) =>
        fs.existsSync(new URL(name, context.parentURL)),
      );
      if (!found) throw error;
      return next(found, context);
    }
  }

  /** The function that `file.js:name` or `package:name` stands for, and its file. */
  async function load(target) {
    const colon = target.lastIndexOf(":");
    const [source, name] = [target.slice(0, colon), target.slice(colon + 1)];
    const file = SOURCE_FILE.test(source) ? path.resolve(source) : null;
    if (file && !fs.existsSync(file)) throw new UnusableError(`there is no file ${file}`);
    if (TYPESCRIPT.test(source)) modules.registerHooks?.({ resolve: resolveAsTypeScriptDoes });

    const exported = await import(file ? pathToFileURL(file).href : source).catch((error) => {
      throw withRemedy(error, source);
    });
    // What a CommonJS module exports is its default export.
    for (const root of [exported.default, exported]) {
      const steps = name.split(".");
      const last = steps.pop();
      const owner = steps.reduce((value, step) => value?.[step], root);
      const isOwn = steps.length > 0 || Object.hasOwn(Object(owner), last);
      if (isOwn && typeof owner?.[last] === "function") return { callable: owner[last], owner, file };
    }
    const entries = [...Object.entries(exported), ...Object.entries(Object(exported.default))];
    const names = new Set(entries.filter(([, value]) => typeof value === "function").map(([key]) => key));
    throw new UnusableError(
      `${source} exports no function \`${name}\`. It exports: ${[...names].join(", ") || "no functions"}`,
    );
  }

  /** The files that this one reaches through relative imports, so that `--reuse` sees an edit to any. */
  function importedFrom(file, found = new Set()) {
    if (!file || found.has(file)) return found;
    found.add(file);
    const source = SOURCE_FILE.test(file) ? fs.readFileSync(file, "utf8") : "";
    for (const [, relative] of source.matchAll(/(?:from|import|require|URL|readFile\w*)\s*\(?\s*["'`]([^"'`\n]+)["'`]/g)) {
      const stem = path.resolve(path.dirname(file), relative);
      const endings = ["", ".ts", ".js", ".json", "/index.ts", "/index.js"];
      const names = [...endings.map((ending) => stem + ending), stem.replace(/\.js$/, ".ts")];
      importedFrom(names.find((name) => fs.existsSync(name) && fs.statSync(name).isFile()), found);
    }
    return found;
  }

  function withRemedy(error, source) {
    const withLoader = 'install tsx and set NODE_OPTIONS="--import tsx"';
    if (error?.code === "ERR_UNKNOWN_FILE_EXTENSION" && !process.features.typescript) {
      return new UnusableError(
        `${source} needs a Node that runs TypeScript, which is 22.18 or later, and this is ` +
          `${process.versions.node}. Name a newer one with EVALPIPE_NODE, or ${withLoader}`,
      );
    }
    if (["ERR_UNKNOWN_FILE_EXTENSION", "ERR_UNSUPPORTED_TYPESCRIPT_SYNTAX"].includes(error?.code)) {
      return new UnusableError(`${error.message}. Node only removes types. For more, ${withLoader}`);
    }
    return error;
  }

  /** The comma-separated items between the bracket at `tokens[0]` and its partner. */
  function itemsWithin(tokens) {
    const items = [[]];
    let depth = 0;
    for (const token of tokens.slice(1)) {
      if (["(", "[", "{"].includes(token)) depth += 1;
      if ([")", "]", "}"].includes(token)) depth -= 1;
      if (depth < 0) break;
      if (token === "," && depth === 0) items.push([]);
      else items.at(-1).push(token);
    }
    return items.filter((item) => item.length > 0);
  }

  /** Each of a function's parameters, as the tokens of its source. */
  function parametersOf(callable) {
    const source = Function.prototype.toString.call(callable);
    const tokens = source.match(TOKEN).filter((token) => !/^\/[/*]/.test(token));
    if (tokens[0] === "class") throw new UnusableError("it is a class. Export a function");
    const start = tokens.findIndex((token) => token === "(" || token === "=>");
    return tokens[start] === "=>" ? [[tokens[start - 1]]] : itemsWithin(tokens.slice(start));
  }

  /** The row, made to fail where it would otherwise be printed as "[object Object]". */
  function unprintable(row, name) {
    const refuse = () => {
      throw new UnusableError(`the row has no \`${name}\`, so that parameter got the whole row`);
    };
    return Object.defineProperty(row, Symbol.toPrimitive, { value: refuse, configurable: true });
  }

  /** The columns that a function needs and reads, and how a row becomes its arguments. */
  function convention(callable, args) {
    const parameters = parametersOf(callable);
    const [first = ["..."], ...others] = parameters;
    const whole = (row) => ({ ...row, ...args });
    const nameOf = ([name]) => name.replace(/^["']|["']$/g, "");
    const named = (items, isOpen) => {
      const columns = items.filter((item) => !Object.hasOwn(args, nameOf(item)));
      const needs = columns.filter((item) => !item.includes("=")).map(nameOf);
      return { needs, reads: isOpen ? null : columns.map(nameOf) };
    };

    if (first[0] === "{") {
      const keys = itemsWithin(first);
      const plain = keys.filter(([token]) => token !== "..." && token !== "[");
      return { ...named(plain, plain.length < keys.length), argumentsFor: (row) => [whole(row)] };
    }
    if (others.length === 0 && !ROLES.includes(first[0])) {
      const [name] = first;
      const argument = (row) =>
        Object.hasOwn(row, name) && !BUNDLES.includes(name) ? row[name] : unprintable(row, name);
      return { needs: [], reads: null, argumentsFor: (row) => [argument(whole(row))] };
    }
    const isWhole = ([name]) => [...BUNDLES, "{", "..."].includes(name);
    const columns = parameters.filter((parameter) => !isWhole(parameter));
    const isOpen = columns.length < parameters.length;
    const stray = Object.keys(args).find((key) => !isOpen && !columns.some(([name]) => name === key));
    if (stray) throw new UnusableError(`it is given \`${stray}\`, and has no parameter of that name`);
    return {
      ...named(columns, isOpen),
      argumentsFor: (row) => {
        const values = whole(row);
        return parameters.map((parameter) => (isWhole(parameter) ? values : values[parameter[0]]));
      },
    };
  }

  /** The result, or all that it yields. The pieces of a provider's own stream are put together in Rust. */
  async function readToEnd(result) {
    if (typeof Response === "function" && result instanceof Response) {
      if (result.ok) return result.text();
      throw Object.assign(new UnusableError(`it returned HTTP ${result.status}`), { status: result.status });
    }
    const isGenerator = typeof result?.next === "function" && Symbol.iterator in result;
    if (!result?.[Symbol.asyncIterator] && !isGenerator) return result;
    const pieces = [];
    for await (const piece of result) if (piece != null) pieces.push(piece);
    if (pieces.length === 0) return null;
    if (pieces.every((piece) => typeof piece === "string")) return pieces.join("");
    if (pieces.every((piece) => piece instanceof Uint8Array)) return Buffer.concat(pieces).toString();
    // LangChain's pieces of one message add up to it.
    if (pieces.every((piece) => piece.lc_kwargs && piece.concat)) return pieces.reduce((a, b) => a.concat(b));
    return pieces.length === 1 ? pieces[0] : pieces;
  }

  async function settle(returned) {
    const result = await readToEnd(await returned);
    if (result?.constructor !== Object) return result;
    const settled = { ...result };
    for (const key of RESPONSE.filter((key) => key in result)) settled[key] = await readToEnd(await result[key]);
    return settled;
  }

  /** JSON for what `JSON.stringify` would lose or turn into null. */
  function plain(key, value) {
    if (typeof value === "number" && !Number.isFinite(value)) {
      throw new UnusableError("it returned NaN or infinity, which is no score");
    }
    if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
    if (typeof value === "string") return value.toWellFormed?.() ?? value;
    if (key === "result" && ["function", "symbol"].includes(typeof value)) {
      throw new UnusableError(`it returned a ${typeof value}, which holds no value`);
    }
    if (value instanceof Error) return String(value);
    if (value instanceof Map) return Object.fromEntries(value);
    return value instanceof Set ? [...value] : value;
  }

  /** Whether a service was out of reach, going by the names and statuses that client libraries use. */
  function isOutage(error) {
    for (let depth = 0; error && depth < MOST_CAUSES; depth += 1, error = error.cause) {
      const status = error.status ?? error.statusCode ?? error.response?.status;
      const names = `${error.constructor?.name} ${error.name} ${error.code}`;
      if (Number.isInteger(status) ? OUTAGE_STATUSES.includes(status) : OUTAGE_NAMES.test(names)) return true;
    }
    return false;
  }

  function explain(error) {
    if (error instanceof UnusableError) return { error: error.message };
    if (!(error instanceof Error)) return { error: `it threw ${require("node:util").inspect(error)}` };
    const isOurs = (line) => /^\s+at .*(\[eval\]|node:internal)/.test(line);
    const lines = String(error.stack).split("\n");
    return { error: String(error), traceback: lines.filter((line) => !isOurs(line)).join("\n") };
  }

  /** What OpenTelemetry's API has registered, if the application uses it. */
  function openTelemetry() {
    return globalThis[Symbol.for("opentelemetry.js.api.1")];
  }

  /** Runs a call as part of the row's trace. */
  function withinTrace(traceparent, run) {
    const contexts = openTelemetry()?.context;
    if (!traceparent || !contexts) return run();
    const [, traceId, spanId] = traceparent.split("-");
    const parent = { spanContext: () => ({ traceId, spanId, traceFlags: 1, isRemote: true }), isRecording: () => false };
    const changes = ["setAttribute", "setAttributes", "addEvent", "addLink", "setStatus", "updateName", "recordException", "end"];
    for (const name of changes) parent[name] = () => parent;
    return contexts.with(contexts.active().setValue(Symbol.for("OpenTelemetry Context Key SPAN"), parent), run);
  }

  // A flush does not wait for spans that an earlier one has taken, so they go one after another.
  let lastFlush = Promise.resolve();

  function flushSpans() {
    const provider = openTelemetry()?.trace;
    const logs = globalThis[Symbol.for("io.opentelemetry.js.api.logs")]?.(1);
    // An exporter that fails has said so itself.
    const flush = () =>
      Promise.allSettled([(provider?.getDelegate?.() ?? provider)?.forceFlush?.(), logs?.forceFlush?.()]);
    lastFlush = lastFlush.then(flush);
    return lastFlush;
  }

  /** Ends this process and the children that the user's function left, which share its group. */
  async function leave() {
    try {
      await flushSpans();
      process.kill(-process.pid, "SIGKILL");
    } finally {
      process.exit(0);
    }
  }

  async function main() {
    const { target, args } = JSON.parse(process.argv.pop());
    // A child or thread that the function starts must not run this script again.
    process.execArgv = [];
    // Only the protocol keeps standard output, so that nothing printed can pass for a reply.
    const write = process.stdout.write.bind(process.stdout);
    const send = (message) => write(`${JSON.stringify(message, plain)}\n`);
    process.stdout.write = process.stderr.write.bind(process.stderr);
    process.removeAllListeners("warning").on("warning", (warning) => {
      const isAboutLoading = /^(ExperimentalWarning|MODULE_TYPELESS)/.test(warning.code ?? warning.name);
      if (!isAboutLoading) console.error(String(warning));
    });
    // The last line printed is what the row's error quotes.
    process.on("uncaughtException", (error) => {
      const report = explain(error);
      console.error(`${report.traceback ?? ""}\nuncaught ${report.error}`);
      process.exit(1);
    });

    let call;
    try {
      const { callable, owner, file } = await load(target);
      const { needs, reads, argumentsFor } = convention(callable, args);
      call = (row) => callable.apply(owner, argumentsFor(row));
      send({ needs, reads, file, files: [...importedFrom(file)] });
    } catch (error) {
      const report = explain(error);
      send({ error: report.traceback ?? report.error });
      return;
    }

    const answer = async ({ id, row, traceparent }) => {
      try {
        const started = performance.now();
        const result = (await withinTrace(traceparent, () => settle(call(row)))) ?? null;
        const seconds = (performance.now() - started) / 1000;
        if (traceparent) await flushSpans();
        send({ id, result, seconds });
      } catch (error) {
        if (traceparent) await flushSpans();
        send({ id, outage: isOutage(error), ...explain(error) });
      }
    };
    // Not readline, which also ends a line at characters that a JSON string may hold.
    let unfinished = "";
    process.stdin.setEncoding("utf8").on("end", leave);
    process.stdin.on("data", (chunk) => {
      const lines = chunk.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      // Each in a turn of its own, so that a row's time holds none of the next one's work.
      for (const line of lines) setImmediate(answer, JSON.parse(line));
    });
  }

  main();
})();
