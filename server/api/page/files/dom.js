// Changes the page in place, so that focus, selections and a screen reader's position survive each refresh.

export const byId = (id) => document.getElementById(id);

export const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// Fills the parts of `root` whose classes are the keys of `texts`.
export function setTexts(root, texts) {
  for (const [name, text] of Object.entries(texts)) setText(root.querySelector(`.${name}`), text);
}

// Gives `parent` a child for each item, in order. An item keeps its child for as long as it keeps its key.
export function showList(parent, items, { key, create, update }) {
  const focused = document.activeElement;
  const known = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  const children = items.map((item) => {
    const name = String(key(item));
    const child = known.get(name) ?? create(item);
    known.delete(name);
    child.dataset.key = name;
    return child;
  });
  for (const child of known.values()) child.remove();
  children.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
    update(child, items[index]);
  });
  // An element that is moved loses the focus.
  if (focused !== document.activeElement && parent.contains(focused)) focused.focus({ preventScroll: true });
}

// Each entry is {ink, text}, and style.css gives each ink its colour.
export function showLegend(list, entries) {
  showList(list, entries, {
    key: (entry) => entry.ink,
    create: () => document.createElement("li"),
    update(item, { ink, text }) {
      item.dataset.ink = ink;
      setText(item, text);
    },
  });
}
