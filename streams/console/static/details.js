// The side panel: one camera, incident or drift source. `act` sends a change, and `show` opens another panel.
import { chart } from "./chart.js";
import { MONITOR_LABELS, clock, get, make, pictureOf, words } from "./common.js";

const button = (label, onclick) => make("button", { onclick }, label);
const actions = (...buttons) => make("div", { className: "actions" }, buttons);

function acceptButton(camera, act) {
  const question = `Take what ${camera} shows now as right, and relearn it? Its silenced spots are cleared.`;
  return button("Accept new view", () => confirm(question) && act("accept", { camera }));
}

function figure(source, caption, overlay) {
  if (!String(source).startsWith("data:image/")) return null;
  const picture = make("div", {}, make("img", { src: source, alt: caption }), overlay);
  return make("figure", {}, picture, make("figcaption", {}, caption));
}

function box(shares) {
  if (!shares) return null;
  const element = make("span", { className: "box" });
  const [left, top, right, bottom] = shares.map((share) => 100 * share);
  Object.assign(element.style, { left: `${left}%`, top: `${top}%`, width: `${right - left}%`, height: `${bottom - top}%` });
  return element;
}

function alertParts({ state, kind, time, summary, model, evidence }) {
  const figures = [
    figure(evidence.expected, "Expected"),
    figure(evidence.received, "Received"),
    figure(evidence.picture, state === "resolved" ? "The place now" : "The object", box(evidence.picture_box)),
    ...(evidence.unusual ?? []).map((each) => figure(each.picture, `${each.distance} from normal`)),
  ].filter(Boolean);
  return [
    make("h3", {}, `${clock(Date.parse(time) / 1000)} · ${state}${state === "updated" ? ` to ${words(kind)}` : ""}`),
    make("p", {}, summary),
    make("div", { className: figures.length > 2 ? "pictures many" : "pictures" }, figures),
    model && make("p", { className: "quiet" }, model),
  ];
}

async function driftCharts({ scope, source }) {
  const points = await get("drift-points", { scope, source });
  const withDrop = points.filter((point) => point.ap_drop !== null);
  if (!points.length) return [];
  return [
    make("h3", {}, "RKID, and the limit above which images have drifted"), chart(points, "rkid", (point) => point.threshold),
    make("h3", {}, "RFID, which is 1 without drift"), chart(points, "rfid"),
    ...(withDrop.length ? [make("h3", {}, "Expected AP drop"), chart(withDrop, "ap_drop")] : []),
  ];
}

export async function incidentPanel({ id }, { act }) {
  const incident = await get("incident", { id });
  const { source, acknowledged, not_debris: silenced, resolved } = incident;
  const isAboutView = incident.scope === "camera" && !["unmonitored", "invalid_zone"].includes(incident.kind);
  const relearnable = isAboutView && (incident.monitor !== "drift" || incident.alerts[0].evidence.baseline === "learned");
  return [
    make("h2", {}, `${source}: ${words(incident.kind)}`),
    actions(
      button(acknowledged ? "Unacknowledge" : "Acknowledge", () => act("acknowledge", { id, value: !acknowledged })),
      incident.kind === "debris" &&
        button(silenced ? "Watch this spot again" : "Not debris", () => act("not-debris", { id, value: !silenced })),
      relearnable && !resolved && acceptButton(source, act),
    ),
    ...incident.alerts.flatMap(alertParts),
    ...(incident.kind === "drift" ? await driftCharts(incident) : []),
  ];
}

export async function cameraPanel(camera, { act, show }) {
  const { rows } = await get("incidents", { source: camera.id });
  const line = (incident) => `${clock(incident.opened)} ${words(incident.kind)}${incident.resolved ? "" : " (open)"}`;
  return [
    make("h2", {}, camera.id),
    actions(acceptButton(camera.id, act)),
    make("h3", {}, "Coverage"),
    ...Object.entries(camera.gaps).map(([monitor, gap]) =>
      make("p", { className: gap ? "bad" : "" }, `${MONITOR_LABELS[monitor]}: ${gap ? gap.summary : "checked"}`)),
    camera.seen && make("img", { src: pictureOf(camera), alt: "" }),
    make("h3", {}, rows.length ? "Incidents" : "No incidents"),
    actions(...rows.slice(0, 12).map((incident) => button(line(incident), () => show(incidentPanel, incident)))),
    ...(await driftCharts({ scope: "camera", source: camera.id })),
  ];
}

export async function driftPanel(subject) {
  return [make("h2", {}, subject.source), make("p", {}, subject.summary), ...(await driftCharts(subject))];
}
