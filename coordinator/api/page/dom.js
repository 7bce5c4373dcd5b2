// The only way in which the page makes elements. A string always becomes a text
// node, so nothing that a model or a server says is ever read as HTML.

export const byId = (id) => document.getElementById(id);

// `properties` are those of the DOM, such as className. A child may be a node,
// a string or an array of them. False and null are skipped.
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) {
    if (child) node.append(child);
  }
  return node;
}

// The policy forbids style attributes, so variables are set through the CSSOM.
export function withVariables(node, variables) {
  for (const [name, value] of Object.entries(variables)) {
    node.style.setProperty(`--${name}`, value);
  }
  return node;
}

const haveSameTag = (a, b) =>
  a.nodeName === b.nodeName &&
  a.attributes.length === b.attributes.length &&
  [...a.attributes].every(({ name, value }) => b.getAttribute(name) === value);

// As replaceChildren(), but an element that differs only in its content stays,
// with its selection, focus and scroll position. It keeps its old handlers too.
export function updateChildren(parent, children) {
  const old = [...parent.childNodes];
  children.forEach((child, i) => {
    if (i >= old.length) parent.append(child);
    else if (old[i].isEqualNode(child)) return;
    else if (child instanceof Element && haveSameTag(old[i], child)) {
      updateChildren(old[i], [...child.childNodes]);
    } else old[i].replaceWith(child);
  });
  for (const extra of old.slice(children.length)) extra.remove();
}
