// Runs a task through the client that openapi-typescript has generated, as `schema.d.ts`.
import createClient from "openapi-fetch";
import type { components, paths } from "./schema.js";

declare const process: { argv: string[] };
const [baseUrl, token] = process.argv.slice(2);
const client = createClient<paths>({ baseUrl, headers: { Authorization: `Bearer ${token}` } });

const started = await client.POST("/v1/tasks", {
  params: { query: { wait: "1m" } },
  body: { prompt: "echo hello", agent: "shell", metadata: { from: "typescript" } },
});
if (!started.data) throw new Error(started.error.detail);
const path = { id: started.data.task_id };
const page = await client.GET("/v1/tasks/{id}/events", { params: { path } });
const listed = await client.GET("/v1/tasks", {
  params: { query: { metadata: ["from=typescript"] } },
});
if (typeof page.data !== "object") throw new Error("no events");

// This compiles only if `type` tells the kinds of event apart.
const finals = page.data.events.flatMap((it) => (it.type === "turn_end" ? [it.final] : []));
const kept: components["schemas"]["WebhookBody"]["data"]["task"] = started.data;
console.log(JSON.stringify([kept.status, finals, listed.data?.tasks.map((it) => it.metadata)]));
