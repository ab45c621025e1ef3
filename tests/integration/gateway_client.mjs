// Submits a run, follows its events, drops the connection, goes on from the last id and prints the result.
// Usage: RUNYARD_API_TOKEN=... node gateway_client.mjs GATEWAY_URL SPEC_JSON

const [gateway, spec] = process.argv.slice(2);

async function call(path, options = {}) {
  const headers = { Authorization: `Bearer ${process.env.RUNYARD_API_TOKEN}`, ...options.headers };
  const response = await fetch(gateway + path, { ...options, headers });
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function* events(run, lastId) {
  const response = await call(`${run}/events`, { headers: { "Last-Event-ID": String(lastId) } });
  if (response.status === 204) return;
  let unfinished = "";
  for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
    const lines = (unfinished + text).split("\n");
    unfinished = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data: ")) yield JSON.parse(line.slice("data: ".length));
    }
  }
}

const print = (value) => console.log(JSON.stringify(value));

const { runId } = await (await call("/v1/runs", { method: "POST", body: spec })).json();
const run = `/v1/runs/${encodeURIComponent(runId)}`;

let last = { seq: 0 };
for await (last of events(run, last.seq)) {
  print(last);
  if (last.type === "text_delta") break;
}
print({ reconnectingAfter: last.seq });
while (last.stream !== "final") {
  for await (last of events(run, last.seq)) print(last);
}
print(await (await call(`${run}?wait=30`)).json());
