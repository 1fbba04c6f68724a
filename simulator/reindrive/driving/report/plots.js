// Each measure against time, for one episode or two. An axis runs between multiples of its `step`.

const PLOTS = [
  { key: "speed", title: "Speed, m/s", step: 1 },
  { key: "acceleration", title: "Acceleration, m/s\u00b2", step: 1 },
  { key: "gap", title: "Gap to the actors, m", step: 1 },
  { key: "time_to_collision", title: "Time to collision, s", step: 1 },
  { key: "offset", title: "Left of the route, m", step: 0.5 },
];

function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// Returns its element, and a function that shows the values at a time. A click calls `onSeek`.
function makePlot({ key, title, step }, tracks, duration, onSeek) {
  const known = tracks.flatMap(({ view }) => view.series[key]).filter(isKnown);
  const low = step * Math.floor(known.reduce((a, b) => Math.min(a, b), 0) / step);
  const high = Math.max(step * Math.ceil(known.reduce((a, b) => Math.max(a, b), 0) / step), low + step);
  const x = (time) => time / (duration || 1);
  const y = (value) => (high - value) / (high - low);
  const curve = ({ view: { series }, side }) => {
    const steps = series[key].map((value, row) =>
      (isKnown(value) ? `${isKnown(series[key][row - 1]) ? "L" : "M"}${x(series.time[row])} ${y(value)}` : ""));
    return svg("path", { class: side, d: steps.join("") });
  };
  const cursor = svg("path", { class: "cursor" });
  const chart = svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true });
  chart.append(svg("path", { class: "rule", d: `M0 0H1M0 1H1M0 ${y(0)}H1` }), cursor, ...tracks.map(curve));
  chart.onclick = ({ clientX }) => {
    const { left, width } = chart.getBoundingClientRect();
    onSeek((duration * (clientX - left)) / width);
  };
  const readings = tracks.map(({ side }) => styled("span", side));
  const element = make("figure", {},
    make("figcaption", {}, title, ...readings),
    styled("div", "levels", make("span", {}, String(high)), make("span", {}, String(low))),
    chart,
    styled("div", "end", `${duration.toFixed(2)} s`));
  const show = (time) => {
    cursor.setAttribute("d", `M${x(time)} 0V1`);
    tracks.forEach(({ view }, number) => {
      const value = view.series[key][rowAt(view.series.time, time)];
      readings[number].textContent = isKnown(value) ? fixed(1)(value) : "none";
    });
  };
  return { element, show };
}

// The last of rising `times` that is not after `time`, allowing for their rounding.
const rowAt = (times, time) => Math.max(times.findLastIndex((each) => each <= time + 6e-4), 0);
