// A line over time, with an optional dashed limit.
import { clock } from "./common.js";

const [WIDTH, HEIGHT, LEFT, EDGE, BOTTOM] = [500, 130, 42, 8, 20];

function draw(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export function chart(points, name, limitOf) {
  const series = [(point) => point[name], limitOf].filter(Boolean);
  const values = series.flatMap((valueOf) => points.map(valueOf));
  const [low, high] = [Math.min(0, ...values), Math.max(...values, 0.01)];
  const [first, last] = [points[0].time, points.at(-1).time];
  const x = (time) => LEFT + (WIDTH - LEFT - EDGE) * (last > first ? (time - first) / (last - first) : 0.5);
  const y = (value) => EDGE + ((HEIGHT - EDGE - BOTTOM) * (high - value)) / (high - low);
  return draw(
    "svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": name },
    ...[low, (low + high) / 2, high].flatMap((value) => [
      draw("line", { x1: LEFT, x2: WIDTH - EDGE, y1: y(value), y2: y(value) }),
      draw("text", { x: LEFT - 5, y: y(value) + 4, "text-anchor": "end" }, String(Number(value.toPrecision(2)))),
    ]),
    draw("text", { x: LEFT, y: HEIGHT - 3 }, clock(first)),
    draw("text", { x: WIDTH - EDGE, y: HEIGHT - 3, "text-anchor": "end" }, clock(last)),
    ...series.map((valueOf, index) =>
      draw("polyline", {
        class: index ? "limit" : "",
        points: points.map((point) => `${x(point.time)},${y(valueOf(point))}`).join(" "),
      })),
    draw("circle", { cx: x(last), cy: y(points.at(-1)[name]), r: 3 }),
  );
}
