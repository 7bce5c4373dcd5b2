// The conversation: sending, stopping and starting over.

import { Answer } from "./answer.js";
import { streamChat } from "./api.js";
import { restoreMessage, showProblem, takeMessage } from "./composer.js";
import { byId, element } from "./dom.js";

const turns = byId("turns");
let history = [];
let running = null; // The AbortController of the answer that is streaming.

function contentOf({ text, images }) {
  if (images.length === 0) return text;
  const parts = images.map((url) => ({ type: "image_url", image_url: { url } }));
  return text ? [...parts, { type: "text", text }] : parts;
}

function setRunning(controller) {
  running = controller;
  if (document.activeElement?.matches("#send, #stop")) byId("draft").focus();
  byId("send").hidden = running !== null;
  byId("stop").hidden = running === null;
}

// A turn that got no text at all is undone, and its message returns to the box.
async function send(message) {
  const conversation = history;
  const controller = new AbortController();
  const asked = { role: "user", content: contentOf(message) };
  const question = element(
    "article",
    { className: "question", ariaLabel: "You" },
    message.images.map((src) => element("img", { src, alt: "An attached image" })),
    message.text && element("p", {}, message.text),
  );
  const answer = new Answer();
  turns.append(question, answer.node);
  answer.node.scrollIntoView();
  showProblem("");
  setRunning(controller);

  let whole = false;
  try {
    const request = { model: byId("model").value || undefined, messages: [...history, asked] };
    for await (const chunk of streamChat(request, controller.signal)) answer.add(chunk);
    whole = true;
    answer.close();
  } catch (error) {
    if (!controller.signal.aborted) showProblem(error.message);
    answer.close(controller.signal.aborted ? "stopped" : "failed");
  }
  setRunning(null);
  if (conversation !== history) return;
  if (whole || answer.content || answer.reasoning) {
    const thought = answer.reasoning && { reasoning_content: answer.reasoning };
    history.push(asked, { role: "assistant", content: answer.content, ...thought });
  } else {
    question.remove();
    answer.node.remove();
    restoreMessage(message);
  }
}

// A page that comes over plain HTTP from another machine has no clipboard API.
async function copyCode(button) {
  const code = button.closest("figure").querySelector("code");
  let copied = true;
  try {
    await navigator.clipboard.writeText(code.textContent);
  } catch {
    getSelection().selectAllChildren(code);
    copied = document.execCommand("copy");
  }
  button.textContent = copied ? "Copied" : "Press Ctrl+C";
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

// Follows the end of the conversation, unless the reader has scrolled up.
function followTheEnd(scroller) {
  let following = true;
  let top = 0;
  scroller.onscroll = () => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 32;
    following = atEnd || (following && scroller.scrollTop >= top);
    top = scroller.scrollTop;
  };
  new ResizeObserver(() => {
    const unfolding = !running && document.activeElement?.matches("summary");
    if (following && !unfolding) scroller.scrollTop = scroller.scrollHeight;
  }).observe(turns);
}

export function startChat() {
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    const message = !running && takeMessage();
    if (message) send(message);
  };
  byId("stop").onclick = () => running?.abort();
  document.onkeydown = (event) => {
    if (event.key === "Escape" && !event.isComposing) running?.abort();
  };
  byId("new-chat").onclick = () => {
    running?.abort();
    history = [];
    turns.replaceChildren();
    showProblem("");
    byId("draft").focus();
  };
  turns.onclick = ({ target }) => {
    if (target.matches("button.copy")) copyCode(target);
  };
  followTheEnd(byId("scroller"));
}
