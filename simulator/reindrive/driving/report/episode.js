const byId = (id) => document.getElementById(id);

// Strings become text nodes, so nothing that a user named is ever read as markup.
function make(tag, className = "", ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

const PLOTS = [
  ["speed", "Speed, m/s", 1],
  ["acceleration", "Acceleration, m/s\u00b2", 1],
  ["gap", "Gap to the scenario's actors, m", 1],
  ["time_to_collision", "Time to collision, s", 1],
  ["offset", "Left of the route, m", 0.5],
];
const player = { episode: null, view: null, script: null, ground: new Image(), time: 0, startedAt: null };
const fileOf = (episode, name) => [...episode.folder.split("/"), name].map(encodeURIComponent).join("/");
const hasVideo = () => !byId("video").hidden && byId("video").readyState > 0;

function showEpisode(episode) {
  pause();
  Object.assign(player, { episode, view: null, time: 0 });
  byId("episode").hidden = false;
  const parts = [episode.policy, episode.scenario, episode.variant, episode.scene, `seed ${episode.seed}`];
  byId("title").textContent = parts.filter(Boolean).join(" \u00b7 ");
  const endings = { arrived: "it reached the end of the route", time_up: "it drove until time was up" };
  byId("verdict").replaceChildren(make("span", episode.status, episode.status), `: ${episode.reason || endings[episode.end]}`);
  for (const part of byId("episode").querySelectorAll(".beside, .controls, #plots, #details")) part.hidden = !episode.folder;
  if (!episode.folder) return;
  const road = episode.road_source === "map" ? "the scene's map" : "where recorded vehicles drove, as the scene has no map";
  byId("details").textContent = `Pictures by ${episode.generator}; at least ${Math.floor(100 * episode.min_observed)}% of ` +
    `them was really recorded. The road is known from ${road}. Its files are in ${episode.folder}. ` +
    episode.notes.join(" ");
  const cameras = Object.keys(episode.videos);
  byId("camera").replaceChildren(...cameras.map((name) => new Option(name, name)));
  byId("camera").hidden = cameras.length < 2;
  showCamera();
  player.script?.remove();
  player.script = Object.assign(document.createElement("script"), { src: fileOf(episode, "view.js") });
  player.script.onerror = () => {
    byId("details").textContent = `${episode.folder} is missing. Keep the episodes' folders beside this page.`;
  };
  document.head.append(player.script);
  draw();
}

function showCamera() {
  const file = player.episode.videos[byId("camera").value];
  pause();
  byId("video").hidden = !file;
  byId("no-video").hidden = Boolean(file);
  if (file) byId("video").src = fileOf(player.episode, file);
}

// Each episode's view.js calls this.
function showView(view) {
  if (document.currentScript !== player.script) return;
  player.view = view;
  player.ground = Object.assign(new Image(), { onload: draw, src: `data:image/png;base64,${view.ground.png}` });
  byId("time").max = player.episode.duration;
  const { time, time_to_collision: threats } = view.series;
  const worst = threats.reduce((best, each, row) => (each !== null && each < (threats[best] ?? Infinity) ? row : best), 0);
  seek(Math.max(time[worst] - (player.episode.collision ? 1 : 0), 0));
}

function seek(time) {
  pause();
  player.time = Math.min(Math.max(time, 0), player.episode.duration);
  // The picture of a collision is the video's last, which comes a little after its time.
  const atEnd = player.time >= player.episode.duration - 1e-3;
  if (hasVideo()) byId("video").currentTime = atEnd ? byId("video").duration : player.time + 1e-3;
  draw();
}

function pause() {
  player.startedAt = null;
  byId("video").pause();
  byId("play").textContent = "Play";
}

function play() {
  if (player.time >= player.episode.duration - 1e-3) seek(0);
  player.startedAt = performance.now() - 1000 * player.time;
  byId("play").textContent = "Pause";
  if (hasVideo()) byId("video").play().catch(() => {});
  requestAnimationFrame(function tick() {
    if (player.startedAt === null) return;
    player.time = hasVideo() ? byId("video").currentTime : (performance.now() - player.startedAt) / 1000;
    if (player.time >= player.episode.duration || (hasVideo() && byId("video").ended)) return seek(Infinity);
    draw();
    requestAnimationFrame(tick);
  });
}

function blank(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  return [pen, width, height];
}

function line(pen, points, colour, width) {
  pen.beginPath();
  points.forEach((point, index) => point && pen[points[index - 1] ? "lineTo" : "moveTo"](point[0], point[1]));
  Object.assign(pen, { strokeStyle: colour, lineWidth: width, lineJoin: "round" }).stroke();
}

function draw() {
  const canvases = [...byId("plots").children];
  if (!player.view) return [byId("top"), ...canvases].forEach(blank);
  const row = Math.max(player.view.series.time.findLastIndex((time) => time <= player.time + 2e-3), 0);
  byId("time").value = player.time;
  byId("clock").textContent = `${player.time.toFixed(1)} s`;
  drawTop(row);
  canvases.forEach((canvas, index) => drawPlot(canvas, row, ...PLOTS[index]));
}

function drawTop(row) {
  const { ego, route, actors, ground } = player.view;
  const [pen, width, height] = blank(byId("top"));
  const [left, bottom, wide, high] = ground.box;
  const scale = Math.max(width / Math.min(wide - 20, 90), height / (high - 20));
  // It follows the ego only where the whole drive does not fit.
  const follow = (at, low, size, half) => Math.min(Math.max(at, low + 10 + half), low + size - 10 - half);
  const x = follow(ego.places[row][0] + 10, left, wide, width / scale / 2);
  const y = follow(ego.places[row][1], bottom, high, height / scale / 2);
  pen.save();
  pen.transform(scale, 0, 0, -scale, width / 2 - scale * x, height / 2 + scale * y);
  if (player.ground.complete) pen.drawImage(player.ground, ...ground.box);
  pen.setLineDash([0.8, 0.6]);
  line(pen, route, "#fff", 2 / scale);
  pen.setLineDash([]);
  line(pen, ego.places.slice(0, row + 1), "#1e64dc", 2 / scale);
  const box = ([east, north, yaw], [length, breadth], colour) => {
    pen.save();
    pen.translate(east, north);
    pen.rotate(yaw);
    Object.assign(pen, { fillStyle: colour }).fillRect(-length / 2, -breadth / 2, length, breadth);
    line(pen, [[length / 5, breadth / 3], [length / 2.4, 0], [length / 5, -breadth / 3]], "#fff", 1.2 / scale);
    pen.restore();
  };
  for (const actor of actors) {
    const move = actor.moves.findLast(([from]) => from <= row);
    if (move?.length > 1) box(move.slice(1), actor.size, actor.own ? "#dc3228" : "#5a8264");
  }
  box(ego.places[row], ego.size, "#1e64dc");
  pen.restore();
  Object.assign(pen, { fillStyle: "#fffc" }).fillRect(6, height - 30, 10 * scale + 12, 24);
  line(pen, [[12, height - 11], [12 + 10 * scale, height - 11]], "#1c2128", 2);
  Object.assign(pen, { fillStyle: "#1c2128" }).fillText("10 m", 12, height - 16);
}

const PLOT_LEFT = 34, PLOT_RIGHT = 6;

function drawPlot(canvas, row, key, title, step) {
  const { time, [key]: values } = player.view.series;
  const [pen, width, height] = blank(canvas);
  const known = values.filter((value) => value !== null);
  const low = step * Math.floor(known.reduce((a, b) => Math.min(a, b), 0) / step);
  const high = Math.max(step * Math.ceil(known.reduce((a, b) => Math.max(a, b), 0) / step), low + step);
  const x = (seconds) => PLOT_LEFT + (seconds / (time.at(-1) || 1)) * (width - PLOT_LEFT - PLOT_RIGHT);
  const y = (value) => height - 20 - ((value - low) / (high - low)) * (height - 48);
  Object.assign(pen, { fillStyle: "#1c2128" }).fillText(`${title}: ${values[row]?.toFixed(1) ?? "none"}`, 0, 13);
  Object.assign(pen, { fillStyle: "#5b6470", textAlign: "right" });
  for (const level of new Set([low, 0, high])) {
    line(pen, [[PLOT_LEFT, y(level)], [width - PLOT_RIGHT, y(level)]], "#dde1e6", 1);
    if (level || Math.min(y(low) - y(0) || 99, y(0) - y(high) || 99) > 12) pen.fillText(level, PLOT_LEFT - 5, y(level) + 4);
  }
  pen.fillText(`${time.at(-1).toFixed(1)} s`, width - PLOT_RIGHT, height - 4);
  line(pen, [[x(time[row]), y(low)], [x(time[row]), y(high)]], "#8b939e", 1);
  line(pen, values.map((value, index) => value !== null && [x(time[index]), y(value)]), "#1e64dc", 1.8);
}

byId("plots").append(...PLOTS.map(([, title]) => Object.assign(make("canvas"), {
  ariaLabel: title,
  onclick: ({ offsetX, target }) =>
    seek((player.episode.duration * (offsetX - PLOT_LEFT)) / (target.clientWidth - PLOT_LEFT - PLOT_RIGHT)),
})));
byId("play").onclick = () => (player.startedAt === null ? play() : pause());
byId("time").oninput = (event) => seek(Number(event.target.value));
byId("camera").onchange = showCamera;
byId("video").onloadedmetadata = () => seek(player.time);
window.onresize = draw;
