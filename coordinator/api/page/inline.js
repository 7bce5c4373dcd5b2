// The Markdown within a line: code, emphasis and links.

import { element } from "./dom.js";

const SAFE_SCHEMES = ["http:", "https:", "mailto:"];
const MAX_OPEN_MARKS = 16;

// What can fail after reading ahead is bounded, so that no text takes quadratic time.
const TOKEN = new RegExp(
  [
    // TeX is not set, but its backslashes and stars are no Markdown.
    /(?<formula>\$\$[^$]{1,1000}\$\$|\$(?! )[^$`\n]{0,200}[^\s$`]\$(?!\d)|\\[([][^`]{1,1000}?\\[)\]])/,
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<ticks>`+)/,
    /!?\[(?<label>[^[\]\n]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"\n]{0,200}")?\)/,
    /(?<address>https?:\/\/(?:[\w\-.~:/?#@!$&+,;=%]|\([\w\-.,%]{0,200}\)){0,2000}(?:[\w/=#]|\([\w\-.,%]{0,200}\)))/,
    /(?<mark>\*+|_+|~+)/,
  ]
    .map((part) => part.source)
    .join("|"),
  "g",
);

// Null unless `target` is absolute and has a safe scheme. An image becomes a
// link too: loading it would send its address to a host of the model's choice.
function link(target, content) {
  try {
    const { protocol, href } = new URL(target);
    if (!SAFE_SCHEMES.includes(protocol)) return null;
    return element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, content);
  } catch {
    return null;
  }
}

// Where the next run of exactly `count` backticks begins, or -1.
function findTicks(text, from, count) {
  const runs = /`+/g;
  runs.lastIndex = from;
  for (let run; (run = runs.exec(text)); ) {
    if (run[0].length === count) return run.index;
  }
  return -1;
}

// Appends a run of *, _ or ~ to `out`. `open` holds the text nodes of the runs
// that await their match; one that never finds it simply stays text.
function addMark(out, open, mark, before = " ", after = " ") {
  const inWord = (side) => mark[0] === "_" && /[\p{L}\p{N}]/u.test(side);
  const usable = mark[0] === "~" ? mark.length === 2 : mark.length <= 3;
  // Unlike CommonMark, punctuation does not matter: Chinese has no spaces beside it.
  const opens = usable && /\S/.test(after) && !inWord(before);
  const closes = usable && /\S/.test(before) && !inWord(after);
  const matches = ({ data }) =>
    data[0] === mark[0] && !(opens && data.length + mark.length === 3);

  for (let i; closes && mark && (i = open.findLastIndex(matches)) >= 0; ) {
    const opener = open[i];
    const used = Math.min(2, opener.length, mark.length);
    const span = element(mark[0] === "~" ? "del" : used === 2 ? "strong" : "em");
    while (opener.nextSibling) span.append(opener.nextSibling);
    out.append(span);
    opener.deleteData(0, used);
    open.length = opener.length > 0 ? i + 1 : i;
    mark = mark.slice(used);
  }
  if (!mark) return;
  out.append(mark);
  if (opens && open.push(out.lastChild) > MAX_OPEN_MARKS) open.shift();
}

export function renderInline(text, { links = true } = {}) {
  const out = new DocumentFragment();
  const open = [];
  const tokens = new RegExp(TOKEN);
  let done = 0;
  for (let token; (token = tokens.exec(text)); done = tokens.lastIndex) {
    const { formula, escaped, ticks, label, target, address, mark } = token.groups;
    out.append(text.slice(done, token.index));
    if (mark) {
      addMark(out, open, mark, text[token.index - 1], text[tokens.lastIndex]);
    } else if (ticks) {
      const end = findTicks(text, tokens.lastIndex, ticks.length);
      out.append(end < 0 ? ticks : element("code", {}, text.slice(tokens.lastIndex, end)));
      if (end >= 0) tokens.lastIndex = end + ticks.length;
    } else if (formula || escaped || !links) {
      out.append(escaped ?? token[0]);
    } else {
      const content = label ? renderInline(label, { links: false }) : (target ?? address);
      out.append(link(target ?? address, content) ?? token[0]);
    }
  }
  out.append(text.slice(done));
  return out;
}
