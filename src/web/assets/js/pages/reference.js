/** @file The API reference, drawn from the daemon's own OpenAPI document. */

/** @import { Child } from "../dom.js" */
/** @import { Store } from "../store.js" */
import { get } from "../api.js";
import { h } from "../dom.js";
import { joined } from "../format.js";
import { codeBox, fold, loading, sentence } from "../widgets.js";

/**
 * @typedef {object} Schema
 * @property {string} [$ref]
 * @property {string | string[]} [type]
 * @property {string} [description]
 * @property {unknown[]} [enum]
 * @property {Schema} [items]
 * @property {Record<string, Schema>} [properties]
 * @property {string[]} [required]
 * @property {Schema[]} [oneOf]
 * @property {Schema[]} [allOf]
 * @property {object} [discriminator]
 * @property {unknown[]} [examples]
 */

/**
 * @typedef {{ description?: string, content?: Record<string, { schema?: Schema }> }} Body
 * @typedef {{ name: string, in: string, required?: boolean, description?: string, schema?: Schema }} Parameter
 * @typedef {{ tags?: string[], summary?: string, description?: string, security?: object[], parameters?: Parameter[], requestBody?: Body, responses: Record<string, Body> }} Operation
 * @typedef {{ info: { version: string }, paths: Record<string, Record<string, Operation>>, components: { schemas: Record<string, Schema> } }} OpenApi
 */

const FIRST_TAGS = ["Tasks", "Output", "Conversations"];

/** @param {Store} _ @param {AbortSignal} signal */
export function referencePage(_, signal) {
  const body = loading(h("div.stack"), async () =>
    new Reference(await get("openapi.json", signal)).sections(),
  );
  const header = h(
    "header",
    h("h1", "API reference"),
    h("a.button", { href: "openapi.json" }, "openapi.json"),
  );
  const advice =
    "In the commands below, each `{name}` of a path is a shell variable. Set `$ID` to a task's id first:";
  const example = codeBox("ID=$(subagentd start -a shell 'echo hello')");
  return h("div.scroller", h("div.page", header, h("p.lead", sentence(advice)), example, body));
}

class Reference {
  /** @param {OpenApi} api */
  constructor(api) {
    this.api = api;
  }

  sections() {
    const routes = Object.entries(this.api.paths).flatMap(([path, methods]) =>
      Object.entries(methods).map(([method, operation]) => ({
        path,
        method: method.toUpperCase(),
        operation,
      })),
    );
    // The document is in alphabetical order, which would put pruning before starting.
    routes.sort(
      (a, b) => Number(b.path.startsWith("/v1/tasks")) - Number(a.path.startsWith("/v1/tasks")),
    );
    const groups = Map.groupBy(routes, ({ operation }) => operation.tags?.[0] ?? "Other");
    const lead = `Version ${this.api.info.version}. Send \`Authorization: Bearer TOKEN\` with each call. Bodies are JSON, and an error has a stable \`code\` and a \`detail\` that says what to do.`;
    const sections = [...new Set([...FIRST_TAGS, ...groups.keys()])].map((tag) => {
      const folds = (groups.get(tag) ?? []).map(({ path, method, operation }) => {
        const summary = [
          h("span.method", { "data-method": method }, method),
          h("code", path),
          h("span.gist", operation.summary),
        ];
        return fold("route", summary, () => this.#operation(method, path, operation));
      });
      return h("section.stack", h("h2", tag), h("div.routes", null, ...folds));
    });
    return [h("p.lead", sentence(lead)), ...sections];
  }

  /** @param {string} method @param {string} path @param {Operation} operation */
  #operation(method, path, { description, security, parameters = [], requestBody, responses }) {
    const body = Object.values(requestBody?.content ?? {})[0]?.schema;
    const example = body && this.#resolve(body).examples?.[0];
    const curl = [
      `curl ${method === "GET" ? "" : `-X ${method} `}"${new URL(".", location.href)}${path.slice(1).replace(/{(\w+)}/g, (_, name) => `$${name.toUpperCase()}`)}"`,
      !security && '-H "Authorization: Bearer $(subagentd token)"',
      example && `-d '${JSON.stringify(example)}'`,
    ];
    const given = parameters.map(({ name, schema = {}, description, required, ...rest }) =>
      this.#entry(name, schema, joined(`in ${rest.in}`, required && "required"), description),
    );
    const replies = Object.entries(responses).map(([status, { description, content = {} }]) =>
      this.#entry(
        status,
        Object.values(content)[0]?.schema ?? {},
        Object.keys(content).join(" or "),
        description,
      ),
    );
    /** @param {string} title @param {Child[]} entries */
    const part = (title, entries) => entries.length > 0 && h("div", h("h3", title), ...entries);
    return [
      description && h("p", sentence(description)),
      codeBox(curl.filter(Boolean).join(" \\\n  ")),
      part("Body", body ? this.#fields(body) : []),
      part("Parameters", given),
      part("Replies", replies),
    ];
  }

  /** A named value. One that has fields opens to show them. @param {string} name @param {Schema} schema @param {string | false} remark @param {string} [description] */
  #entry(name, schema, remark, description) {
    const sources = [{ description }, schema, ...(schema.oneOf ?? []), this.#resolve(schema)];
    const about = sources.find((source) => source.description)?.description;
    const line = [
      h("code", name),
      h("div", h("small", joined(this.#typeOf(schema), remark)), about && h("p", sentence(about))),
    ];
    const { properties, allOf, discriminator } = this.#resolve(schema);
    return properties || allOf || discriminator
      ? fold("entry", line, () => this.#fields(schema))
      : h("div.entry", null, ...line);
  }

  /** @param {Schema} schema @returns {HTMLElement[]} */
  #fields(schema) {
    const { properties = {}, required = [], allOf = [], oneOf = [] } = this.#resolve(schema);
    return [
      ...allOf.flatMap((part) => this.#fields(part)),
      ...[...new Set([...required, ...Object.keys(properties)])].map((name) =>
        this.#entry(name, properties[name] ?? {}, required.includes(name) && "required"),
      ),
      ...oneOf.map((variant) => {
        const tag = [variant, ...(this.#resolve(variant).allOf ?? [])]
          .map((part) => part.properties?.type?.enum?.[0])
          .find(Boolean);
        return this.#entry(tag ? `type: ${tag}` : "or", variant, false);
      }),
    ];
  }

  /** Looks through references, arrays and "or null". @param {Schema} schema @returns {Schema} */
  #resolve(schema) {
    const real = schema.oneOf?.filter(({ type }) => type !== "null");
    const inner = schema.$ref
      ? this.api.components.schemas[nameOf(schema.$ref)]
      : (schema.items ?? (real?.length === 1 && real[0]));
    return inner ? this.#resolve(inner) : schema;
  }

  /** @param {Schema} schema @returns {string} */
  #typeOf(schema) {
    if (schema.items) return `list of ${this.#typeOf(schema.items)}`;
    if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
    if (schema.oneOf) return schema.oneOf.map((variant) => this.#typeOf(variant)).join(" | ");
    if (!schema.$ref) return [schema.type ?? []].flat().join(" | ");
    const target = this.#resolve(schema);
    const named = target.properties || target.allOf || target.discriminator;
    return named ? nameOf(schema.$ref) : this.#typeOf(target);
  }
}

/** @param {string} reference */
const nameOf = (reference) => reference.slice(reference.lastIndexOf("/") + 1);
