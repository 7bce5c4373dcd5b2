// One answer on the screen: its folded reasoning, its text and its figures.

import { element, updateChildren } from "./dom.js";
import { renderMarkdown } from "./markdown.js";

export class Answer {
  content = "";
  reasoning = "";

  #summary = element("summary");
  #thought = element("div", { className: "markdown" });
  #fold = element("details", { hidden: true }, this.#summary, this.#thought);
  #text = element("div", { className: "markdown content" });
  #figures = element("footer");
  #timings = null;
  #pieces = 0;
  #firstMs = 0;
  #lastMs = 0;
  #ending = "";
  #open = true;
  #frame = 0;

  node = element(
    "article",
    { className: "answer", ariaLabel: "Answer", ariaBusy: "true" },
    this.#fold,
    this.#text,
    this.#figures,
  );

  constructor() {
    this.#fold.ontoggle = () => this.#draw();
  }

  // Takes a chunk of the stream. Chunks are drawn once a frame.
  add({ choices, timings }) {
    const { delta, finish_reason: reason } = choices?.[0] ?? {};
    if (delta?.content || delta?.reasoning_content) {
      this.content += delta.content ?? "";
      this.reasoning += delta.reasoning_content ?? "";
      this.#lastMs = performance.now();
      if (this.#pieces++ === 0) this.#firstMs = this.#lastMs;
    }
    if (reason === "length") this.#ending = "cut off at the limit";
    this.#timings = timings ?? this.#timings;
    this.#frame ||= requestAnimationFrame(() => this.#draw());
  }

  // `ending` says why, if the answer is not whole.
  close(ending = this.#ending) {
    this.#ending = ending;
    this.#open = false;
    this.#draw();
    this.node.ariaBusy = "false";
  }

  #draw() {
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    this.#fold.hidden = !this.reasoning;
    this.#summary.textContent = this.#open && !this.content ? "Thinking…" : "Reasoning";
    if (this.#fold.open) updateChildren(this.#thought, renderMarkdown(this.reasoning));
    updateChildren(this.#text, renderMarkdown(this.content));
    this.#figures.textContent = [...this.#speed(), this.#ending].filter(Boolean).join(" · ");
  }

  // The server's own figures come last. Until then a chunk stands for a token.
  #speed() {
    const timings = this.#timings;
    if (timings?.predicted_per_second > 0) {
      return [
        `${timings.predicted_n} tokens`,
        `${timings.predicted_per_second.toFixed(1)} tokens/s`,
        timings.cache_n > 0 && `${timings.cache_n} of the prompt cached`,
      ];
    }
    const seconds = (this.#lastMs - this.#firstMs) / 1000;
    return seconds > 0.3 ? [`about ${((this.#pieces - 1) / seconds).toFixed(0)} tokens/s`] : [];
  }
}
