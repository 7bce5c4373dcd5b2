// Markdown as models write it, into DOM nodes. Any beginning of a text renders,
// so an answer can be shown while it streams. HTML in it is shown as text.

import { element } from "./dom.js";
import { highlight } from "./highlight.js";
import { renderInline } from "./inline.js";

// Deeper lists and quotes, and wider tables, are left as text.
const MAX_DEPTH = 12;
const MAX_COLUMNS = 64;

const FENCE = /^[ \t]*(`{3,}(?!`)(?![^`]*`)|~{3,}) *(\S*)/;
const HEADING = /^ {0,3}(#{1,6}) (.*)/s;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^[ \t]*(?:[-*+]|(\d{1,9})[.)])(?: {1,4}|\t)/;

const widthOf = (text) => text.replaceAll("\t", "    ").length;
const indentOf = (line) => widthOf(/^[ \t]*/.exec(line)[0]);
const isBlank = (line) => line.trim() === "";

// Deeper indentation stays as it is: code needs its tabs.
function unindent(line, most) {
  let at = 0;
  for (let width = 0; width < most && (line[at] === " " || line[at] === "\t"); ) {
    width += widthOf(line[at++]);
  }
  return line.slice(at);
}

// A reader looks at lines[at]. It returns the block that begins there and the
// index after it, or null if that is not its kind.

function readCode(lines, at) {
  const [, fence, language] = FENCE.exec(lines[at]) ?? [];
  if (!fence) return null;
  const indent = indentOf(lines[at]);
  const closes = (line) =>
    indentOf(line) < indent + 4 && /^(`+|~+)$/.test(line.trim()) && line.includes(fence);
  let end = at + 1;
  while (end < lines.length && !closes(lines[end])) end++;
  const code = lines.slice(at + 1, end).map((line) => unindent(line, indent));
  const copy = element("button", { type: "button", className: "copy" }, "Copy");
  const block = element(
    "figure",
    { className: "code" },
    element("figcaption", {}, element("span", {}, language), copy),
    element("pre", { tabIndex: 0 }, element("code", {}, highlight(code.join("\n"), language))),
  );
  return [block, end + 1];
}

function readHeading(lines, at) {
  const [, hashes, text] = HEADING.exec(lines[at]) ?? [];
  return hashes ? [element(`h${hashes.length}`, {}, renderInline(text.trim())), at + 1] : null;
}

function readRule(lines, at) {
  return RULE.test(lines[at]) ? [element("hr"), at + 1] : null;
}

function readQuote(lines, at, depth) {
  let end = at;
  while (end < lines.length && QUOTE.test(lines[end])) end++;
  if (end === at) return null;
  const inner = lines.slice(at, end).map((line) => line.replace(QUOTE, ""));
  return [element("blockquote", {}, readBlocks(inner, depth + 1)), end];
}

// An item holds all that is indented beyond its marker, by however little.
function readList(lines, at, depth) {
  const first = ITEM.exec(lines[at]);
  if (!first) return null;
  const list = first[1] ? element("ol", { start: Number(first[1]) }) : element("ul");
  for (let item = first; item && !item[1] === !first[1]; item = ITEM.exec(lines[at] ?? "")) {
    const indent = indentOf(lines[at]);
    const inner = [lines[at++].slice(item[0].length)];
    while (at < lines.length && (isBlank(lines[at]) || indentOf(lines[at]) > indent)) {
      inner.push(unindent(lines[at++], widthOf(item[0])));
    }
    list.append(element("li", {}, readBlocks(inner, depth + 1)));
  }
  return [list, at];
}

const cellsOf = (line) =>
  line
    .trim()
    .replace(/^\||\|$/g, "")
    .split(/(?<!\\)\|/)
    .map((cell) => cell.trim().replaceAll("\\|", "|"));

// The alignment of each column, if a table begins at that line.
function columnsAt(lines, at) {
  if (!lines[at].includes("|") || !lines[at + 1]?.includes("|")) return null;
  const rules = cellsOf(lines[at + 1]);
  if (rules.length > MAX_COLUMNS || !rules.every((rule) => /^:?-+:?$/.test(rule))) return null;
  return rules.map((rule) => (!rule.endsWith(":") ? "" : rule[0] === ":" ? "center" : "right"));
}

function readTable(lines, at) {
  const columns = columnsAt(lines, at);
  if (!columns) return null;
  const row = (tag) => (line) => {
    const cell = (text, i) => element(tag, { className: columns[i] ?? "" }, renderInline(text));
    return element("tr", {}, cellsOf(line).map(cell));
  };
  let end = at + 2;
  while (lines[end]?.includes("|")) end++;
  const table = element(
    "table",
    {},
    element("thead", {}, row("th")(lines[at])),
    element("tbody", {}, lines.slice(at + 2, end).map(row("td"))),
  );
  return [element("div", { className: "table" }, table), end];
}

function readParagraph(lines, at) {
  const interrupts = (i) =>
    isBlank(lines[i]) ||
    [FENCE, HEADING, RULE, QUOTE, ITEM].some((kind) => kind.test(lines[i])) ||
    columnsAt(lines, i);
  let end = at + 1;
  while (end < lines.length && !interrupts(end)) end++;
  return [element("p", {}, renderInline(lines.slice(at, end).join("\n").trimEnd())), end];
}

const READERS = [readCode, readHeading, readRule, readQuote, readList, readTable, readParagraph];

function readBlocks(lines, depth) {
  if (depth > MAX_DEPTH) return [element("p", {}, lines.join("\n"))];
  const blocks = [];
  for (let at = 0; at < lines.length; ) {
    if (isBlank(lines[at])) {
      at++;
      continue;
    }
    let found = null;
    for (const read of READERS) found ??= read(lines, at, depth);
    blocks.push(found[0]);
    at = found[1];
  }
  return blocks;
}

// Returns an array of elements. Buttons of class "copy" have no handler.
export const renderMarkdown = (text) => readBlocks(text.split(/\r?\n/), 0);
