// All content is made here, from elements and text nodes. Nothing is ever parsed as markup.

/** `h("a.button", {href, onclick}, "text", child)`. Null and false children are left out. */
export function h(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, content);
}

export function fill(element, ...content) {
  element.replaceChildren();
  for (const child of content.flat(Infinity)) {
    if (child != null && child !== false) element.append(child);
  }
  return element;
}

/** One of our messages, with the `settings` that it names set as code. */
export function prose(text) {
  return (text ?? "").split(/`([\w.*=-]+)`/).map((part, i) => (i % 2 ? h("code", part) : part));
}

let lastId = 0;

export function uniqueId() {
  return `id-${++lastId}`;
}
