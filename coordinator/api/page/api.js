// Calls to the server, and the prompt for its key.

import { byId } from "./dom.js";

// Where a browser forbids storage, the key lasts as long as the page.
const storage = (() => {
  try {
    return window.sessionStorage;
  } catch {
    return null;
  }
})();

let key = storage?.getItem("motley-key") ?? "";
let openPrompt = null;
let declined = false;

// Resolves to whether a key was entered. Callers share one prompt.
function askForKey() {
  openPrompt ??= new Promise((resolve) => {
    const dialog = byId("key-dialog");
    byId("key-reason").textContent = key
      ? "The server refused that key."
      : "This server needs a key. It is kept until you close this tab.";
    byId("key").value = "";
    dialog.returnValue = "";
    dialog.onclose = () => {
      declined = dialog.returnValue !== "use";
      if (!declined) {
        key = byId("key").value.trim();
        storage?.setItem("motley-key", key);
      }
      openPrompt = null;
      resolve(!declined);
    };
    dialog.showModal();
  });
  return openPrompt;
}

const messageOf = (error) => String(error?.message ?? error);

// Returns a successful response, or throws an Error that is fit to show. Once
// the prompt for a key was dismissed, only a POST brings it back.
async function call(path, options = {}) {
  for (;;) {
    const tried = key;
    const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
    const response = await fetch(path, { ...options, headers }).catch(() => {
      throw new Error("The server cannot be reached.");
    });
    if (response.ok) return response;
    const mayAsk = !declined || options.method === "POST";
    if (response.status === 401 && (tried !== key || (mayAsk && (await askForKey())))) continue;
    const body = await response.json().catch(() => null);
    throw new Error(messageOf(body?.error ?? `The server answered ${response.status}.`));
  }
}

export const get = async (path) => (await call(path)).json();

// Yields the data of each server-sent event, wherever the bytes were cut.
export async function* readEvents(bytes) {
  const reader = bytes.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (;;) {
    const { value, done } = await reader.read();
    if (done) return;
    const lines = (pending + value).split("\n");
    pending = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data:")) yield line.slice(5).trim();
    }
  }
}

// Yields the chunks of an answer. Throws if it fails, breaks off or is aborted.
export async function* streamChat(request, signal) {
  const response = await call("v1/chat/completions", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...request, stream: true, stream_options: { include_usage: true } }),
    signal,
  });
  for await (const data of readEvents(response.body)) {
    if (data === "[DONE]") return;
    const chunk = JSON.parse(data);
    if (chunk.error) throw new Error(messageOf(chunk.error));
    yield chunk;
  }
  throw new Error("The connection closed before the answer ended.");
}
