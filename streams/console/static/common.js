// Requests, and building elements. Names come from cameras and senders, so they only ever become text nodes.

export class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function answer(response) {
  const body = await response.json();
  if (!response.ok) throw new Refused(response.status, body.error);
  return body;
}

export const get = (name, query) => fetch(`api/${name}?${new URLSearchParams(query)}`).then(answer);

export const post = (name, body) =>
  fetch(`api/${name}`, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) })
    .then(answer);

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

export const MONITOR_LABELS = { camera: "camera", fod: "debris", drift: "drift" };
export const text = (content, className = "") => make("span", { className, title: content }, content);
export const words = (kinds) => kinds.replaceAll("_", " ").replaceAll(",", ", ");
export const pictureOf = (camera) => `api/picture?${new URLSearchParams({ camera: camera.id, at: camera.seen })}`;

export const clock = (seconds) =>
  new Date(seconds * 1000).toLocaleString(undefined, {
    month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23",
  });
