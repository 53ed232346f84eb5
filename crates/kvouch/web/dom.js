// Builds elements, and brings the page up to date with them. Text only ever becomes a text node.

/** @typedef {Node | string | number | null | undefined | false} Leaf */
/** @typedef {Leaf | readonly unknown[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

const SVG = "http://www.w3.org/2000/svg";

/** @param {Element} element @param {Attributes} attributes @param {Child[]} children */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null && value !== undefined && value !== false) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  for (const child of /** @type {unknown[]} */ (children).flat(8)) {
    if (child instanceof Node) element.append(child);
    else if (child || child === 0) element.append(String(child));
  }
  return element;
}

/** @param {string} tag Perhaps with classes, as in `p.note`. @param {Attributes} attributes @param {Child[]} children */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  return filled(document.createElement(name), { class: classes.join(" ") || null, ...attributes }, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  return filled(document.createElementNS(SVG, name), { class: classes.join(" ") || null, ...attributes }, children);
}

/**
 * Changes only what differs, so that the focus, a selection and what is being typed outlast a refresh.
 * @param {Node} shown @param {Node} wanted
 */
export function patch(shown, wanted) {
  if (shown instanceof Element && wanted instanceof Element) {
    for (const name of shown.getAttributeNames()) {
      if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
    }
    for (const { name, value } of wanted.attributes) {
      if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
    }
  } else if (shown.nodeValue !== wanted.nodeValue) {
    shown.nodeValue = wanted.nodeValue;
  }
  const isField = shown instanceof HTMLInputElement || shown instanceof HTMLSelectElement;
  const value = isField && /** @type {HTMLInputElement} */ (wanted).value;
  const children = [...wanted.childNodes];
  children.forEach((child, index) => {
    const own = shown.childNodes[index];
    if (!own) shown.appendChild(child);
    else if (own.nodeName === child.nodeName) patch(own, child);
    else own.replaceWith(child);
  });
  while (shown.childNodes.length > children.length) shown.lastChild?.remove();
  if (isField && shown !== document.activeElement && shown.type !== "password") shown.value = String(value);
}
