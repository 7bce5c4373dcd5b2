// The box in which a message is written, with its images.

import { byId, element } from "./dom.js";

const draft = byId("draft");
const picker = byId("files");
const onPhone = matchMedia("(hover: none) and (pointer: coarse)");
let images = []; // Data URLs.

export function showProblem(text) {
  byId("problem").textContent = text;
  byId("problem").hidden = !text;
}

function draw() {
  const thumbnail = (src, i) => {
    const onclick = () => {
      images.splice(i, 1);
      draw();
      draft.focus();
    };
    const properties = { type: "button", ariaLabel: `Remove image ${i + 1}`, onclick };
    return element("button", properties, element("img", { src, alt: "" }));
  };
  byId("attachments").replaceChildren(...images.map(thumbnail));
  draft.style.height = "auto";
  draft.style.height = `${draft.scrollHeight}px`;
}

const dataUrlOf = (file) =>
  new Promise((resolve) => {
    const reader = new FileReader();
    reader.onloadend = () => resolve(reader.result);
    reader.readAsDataURL(file);
  });

async function attach(files) {
  showProblem("");
  for (const file of [...files]) {
    const url = picker.accept.split(",").includes(file.type) && (await dataUrlOf(file));
    if (url) images.push(url);
    else showProblem(`${file.name} cannot be attached. Use a PNG, JPEG or WebP file.`);
  }
  draw();
}

// Empties the box, and returns what it held; or null if that is nothing.
export function takeMessage() {
  const message = { text: draft.value, images };
  if (!message.text.trim() && images.length === 0) return null;
  draft.value = "";
  images = [];
  draw();
  return message;
}

// Puts a message back, before whatever was written since.
export function restoreMessage(message) {
  draft.value = [message.text, draft.value].filter(Boolean).join("\n\n");
  images = [...message.images, ...images];
  draw();
}

export function startComposer() {
  draft.oninput = draw;
  draft.onkeydown = (event) => {
    // An input method takes Enter to accept its text. Safari has ended the
    // composition by then, and only the key code tells.
    if (event.isComposing || event.keyCode === 229) return;
    // A phone's keyboard has no Shift+Enter, so there Enter begins a line.
    if (event.key !== "Enter" || event.shiftKey || onPhone.matches) return;
    event.preventDefault();
    draft.form.requestSubmit();
  };
  // Office programs put a picture of the text beside the text.
  draft.onpaste = (event) => {
    const { files, types } = event.clipboardData;
    if (files.length === 0 || types.includes("text/plain")) return;
    event.preventDefault();
    attach(files);
  };
  byId("attach").onclick = () => picker.click();
  picker.onchange = () => {
    attach(picker.files);
    picker.value = "";
  };
  document.ondragover = (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  };
  document.ondrop = (event) => {
    if (event.dataTransfer.files.length === 0) return;
    event.preventDefault();
    attach(event.dataTransfer.files);
  };
}
