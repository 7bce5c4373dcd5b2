// Colours for code. It knows no language's grammar, only what most of them share.

import { element } from "./dom.js";

const HASH_COMMENTS = /^(py(thon)?|(ba|z)?sh|shell|ruby|perl|r|ya?ml|toml|c?make|(make|docker)file)$/;
const SLASH_COMMENTS =
  /^(c|cc|cpp|c\+\+|cs(harp)?|cuda|go|java|[jt]sx?|(java|type)script|json|kotlin|php|rust|swift)$/;
const KEYWORDS = `and as async await break case catch class const continue def do done elif else enum
  except export false False fi finally fn for from func function if impl import in lambda let match
  namespace new nil None not null or package private pub public raise return static struct switch
  then throw true True try type use using var void while with yield`.split(/\s+/);

// What is not closed runs to the end, so that nothing is read twice.
const tokensWith = (comment) =>
  new RegExp(
    [
      `(?<comment>${comment.source})`,
      /(?<string>"""[^]*?(?:"""|$)|"(?:[^"\\\n]|\\.)*"?|(?<![&<])'(?:[^'\\\n]|\\.)*'?)/.source,
      /(?<number>\b\d[\w.]*)/.source,
      `(?<keyword>\\b(?:${KEYWORDS.join("|")})\\b)`,
    ].join("|"),
    "g",
  );
const HASH_TOKENS = tokensWith(/(?<!\S)#.*/);
const SLASH_TOKENS = tokensWith(/\/\/.*|\/\*[^]*?(?:\*\/|$)/);

// Returns strings and elements whose text is `code`. Other languages stay plain.
export function highlight(code, language) {
  const name = language.toLowerCase();
  const tokens = HASH_COMMENTS.test(name) ? HASH_TOKENS : SLASH_COMMENTS.test(name) && SLASH_TOKENS;
  const parts = [];
  let done = 0;
  for (const { 0: token, index, groups } of tokens ? code.matchAll(tokens) : []) {
    const className = Object.keys(groups).find((kind) => groups[kind]);
    parts.push(code.slice(done, index), element("span", { className }, token));
    done = index + token.length;
  }
  return [...parts, code.slice(done)];
}
