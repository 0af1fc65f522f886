// The three lists, their filters, and keeping them current.
import { MONITOR_LABELS, clock, get, make, pictureOf, post, text, words } from "./common.js";
import { cameraPanel, driftPanel, incidentPanel } from "./details.js";

const REFRESH_MS = 2000;
const STALE_SECONDS = 120;
const $ = (selector) => document.querySelector(selector);
const [main, aside, filters] = [$("main"), $("aside"), $("#filters")];

const findGaps = (camera) => Object.entries(camera.gaps).filter(([, gap]) => gap);

function cameraState(camera) {
  const { kinds, seen, status } = camera;
  const gaps = findGaps(camera);
  const isMonitorAbsent = gaps.some(([, gap]) => gap.cause === "monitor");
  if (kinds) return text(`${words(kinds)}${isMonitorAbsent ? " · not checked" : ""}`, "bad");
  if (gaps.length) {
    const monitors = gaps.map(([monitor]) => MONITOR_LABELS[monitor]).join(", ");
    const isWhole = gaps.length === Object.keys(camera.gaps).length;
    const label = !seen && gaps[0][1].cause === "no_frames" ? "no frame yet" : isWhole ? "not checked" : `not checked: ${monitors}`;
    return Object.assign(text(label, "bad"), { title: gaps[0][1].summary });
  }
  return status === "warming_up" ? text("warming up", "quiet") : text("ok", "good");
}

function renderMonitor([monitor, { state, summary, lag_seconds: lagSeconds }]) {
  const label = state === "ok" || state === "behind" ? `${Math.round(lagSeconds)} s behind` : state;
  const className = { ok: "good", starting: "quiet" }[state] ?? "bad";
  return make("span", { className, title: summary }, `${MONITOR_LABELS[monitor]}: ${label}`);
}

const VIEWS = {
  fleet: {
    name: "cameras",
    panel: cameraPanel,
    empty: "No cameras. List them in framewatch.toml, or use framewatch send.",
    fill(element, camera, now) {
      const stale = now - camera.seen > STALE_SECONDS;
      // The picture stays until its successor has loaded, so that tiles do not flicker.
      const picture = element.querySelector("img") ?? make("img", { alt: "", loading: "lazy" });
      if (camera.seen && picture.getAttribute("src") !== pictureOf(camera)) picture.src = pictureOf(camera);
      element.className = `tile${camera.kinds || findGaps(camera).length ? " trouble" : ""}${stale ? " stale" : ""}`;
      return [picture, make("strong", { title: camera.id }, camera.id), cameraState(camera)];
    },
  },
  incidents: {
    name: "incidents",
    panel: incidentPanel,
    empty: "No incidents.",
    fill(_, { opened, resolved, acknowledged, source, kind, summary, reason, occurrences }) {
      const openState = acknowledged ? text("acknowledged", "quiet") : text("open", "bad");
      const state = resolved ? text(reason ?? "resolved", reason === "recovered" ? "good" : "quiet") : openState;
      const details = occurrences > 1 ? `${occurrences} times · ${summary}` : summary;
      return [text(clock(opened), "quiet"), state, make("strong", {}, source), text(words(kind)), text(details, "quiet")];
    },
  },
  drift: {
    name: "drift",
    panel: driftPanel,
    empty: "No drift results yet.",
    fill: (_, { source, scope, summary, excess }) =>
      [make("strong", {}, source), text(scope, "quiet"), text(summary ?? "", excess > 1 ? "bad" : "")],
  },
};

let page = 0;
let elements = new Map();
let opened = null;
let latestRequest = 0;

const viewName = () => (Object.hasOwn(VIEWS, location.hash.slice(1)) ? location.hash.slice(1) : "fleet");
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const keyOf = (row) => row.id ?? `${row.scope}/${row.source}`;

async function guarded(work) {
  try {
    await work();
  } catch (error) {
    $("#login").hidden = error.status !== 401;
    Object.assign($("#problem"), { hidden: false, textContent: error.status ? error.message : "The console cannot be reached." });
    // What the page last showed is no longer known to be true.
    for (const state of document.querySelectorAll(".tile .good")) state.replaceWith(text("unknown", "quiet"));
    $("#monitors").replaceChildren();
    return false;
  }
  $("#problem").hidden = $("#login").hidden = true;
  return true;
}

async function act(name, body) {
  try {
    await post(name, body);
  } catch (error) {
    alert(`That did not work: ${error.message}`);
  }
  await refresh();
}

function show(panel, row) {
  opened = panel && { panel, row };
  aside.hidden = !opened;
  aside.replaceChildren();
  return refresh();
}

async function refreshPanel() {
  const wanted = opened;
  const parts = await wanted.panel(wanted.row, { act, show });
  const content = make("div", {}, make("button", { className: "close", onclick: () => show(null) }, "Close"), parts);
  if (wanted === opened && content.innerHTML !== aside.innerHTML) aside.replaceChildren(...content.childNodes);
}

function refresh() {
  return guarded(async () => {
    const [view, request] = [VIEWS[viewName()], ++latestRequest];
    const { rows, more, totals, now, monitors, problem } = await get(view.name, [...new FormData(filters), ["page", page]]);
    if (request !== latestRequest) return;
    $("#totals").replaceChildren(
      `${counted(totals.cameras, "camera")} · ${counted(totals.open, "open incident")} · `,
      text(`${totals.unacknowledged} unacknowledged`, totals.unacknowledged ? "bad" : "quiet"),
    );
    if (totals.unchecked) $("#totals").append(" · ", text(`${totals.unchecked} not checked`, "bad"));
    $("#monitors").replaceChildren(...Object.entries(monitors).map(renderMonitor));
    $("#coverage").hidden = !problem;
    $("#coverage").textContent = problem;
    [$("#previous").disabled, $("#next").disabled] = [page === 0, !more];
    elements = new Map(rows.map((row) => {
      const element = elements.get(keyOf(row)) ?? make("button", { className: "row" });
      element.onclick = () => show(view.panel, row);
      element.replaceChildren(...view.fill(element, row, now));
      if (opened?.panel === view.panel && keyOf(opened.row) === keyOf(row)) opened.row = row;
      return [keyOf(row), element];
    }));
    const children = rows.length ? [...elements.values()] : [make("p", { className: "quiet" }, view.empty)];
    // Replacing them needlessly would take the keyboard's focus away.
    if (children.length !== main.children.length || children.some((child, index) => child !== main.children[index])) {
      main.replaceChildren(...children);
    }
    if (opened) await refreshPanel();
  });
}

function turnTo(number) {
  page = number;
  return refresh();
}

function switchView() {
  main.className = viewName();
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${viewName()}` ? "page" : null;
  filters.elements.state.hidden = filters.elements.monitor.hidden = viewName() !== "incidents";
  [page, elements] = [0, new Map()];
  main.replaceChildren();
  return show(null);
}

filters.oninput = () => turnTo(0);
filters.onsubmit = (event) => event.preventDefault();
$("#previous").onclick = () => turnTo(page - 1);
$("#next").onclick = () => turnTo(page + 1);
$("#login").onsubmit = async (event) => {
  event.preventDefault();
  if (await guarded(() => post("login", { token: event.target.elements.token.value }))) await refresh();
};
window.onhashchange = switchView;

await switchView();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  if (!document.hidden && $("#login").hidden) await refresh();
}
