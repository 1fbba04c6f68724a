// Plays one episode, or two on one clock. A track is an episode with its `view`, video and top view.

const MOST_DRIFT = 0.25; // Seconds by which a playing video may lag the clock.
// `times` are the instants that were recorded. The clock only ever shows one of them, with its values.
const player = { tracks: [], plots: [], times: [], row: 0, frameRequest: null };
const fileOf = (episode, name) => [...episode.folder.split("/"), name].map(encodeURIComponent).join("/");
const playerTime = () => player.times[player.row];

// Each episode's view.js calls this. It is a script, as a page that was opened from disk may load nothing else.
function showView(view) {
  document.currentScript.view = view;
}

// Gives null if its files are not there.
async function loadTrack(episode, side) {
  const script = make("script", { src: fileOf(episode, "view.js") });
  await new Promise((done) => document.head.append(Object.assign(script, { onload: done, onerror: done })));
  script.remove();
  if (!script.view) return null;
  const picture = new Image();
  await new Promise((onload) => Object.assign(picture, { onload, src: `data:image/png;base64,${script.view.ground.png}` }));
  const canvas = make("canvas", { role: "img", ariaLabel: `Top view of ${episode.policy}` });
  const screen = styled("div", "screen");
  return { episode, side, view: script.view, picture, ground: themedGround(picture), canvas, screen, video: null };
}

// A server that sends no byte ranges leaves a video unable to seek, so the whole file is fetched first.
async function seekableSource(path) {
  if (location.protocol === "file:") return path;
  const response = await fetch(path).catch(() => null);
  return response?.ok ? URL.createObjectURL(await response.blob()) : path;
}

function dropVideo(track) {
  track.video?.pause();
  URL.revokeObjectURL(track.video?.src ?? "");
  track.video = null;
}

async function showVideo(track, camera) {
  const say = (text) => track.screen.replaceChildren(make("p", {}, text));
  const { videos } = track.episode;
  dropVideo(track);
  if (!Object.hasOwn(videos, camera)) {
    return say(Object.keys(videos).length ? `This episode has no camera ${camera}.` : "No video was kept.");
  }
  const video = make("video", { muted: true, playsInline: true, preload: "auto", ariaLabel: `Camera ${camera}` });
  video.onloadedmetadata = () => video === track.video && syncVideo(track);
  video.onerror = () => video === track.video && say(`${track.episode.folder}/${videos[camera]} is missing or damaged.`);
  track.video = video;
  track.screen.replaceChildren(video);
  const source = await seekableSource(fileOf(track.episode, videos[camera]));
  if (video === track.video) video.src = source;
  else URL.revokeObjectURL(source);
}

function syncVideo({ video, view }) {
  if (!video?.readyState) return;
  const isOver = playerTime() >= view.series.time.at(-1);
  // The picture of a collision is the video's last, which comes a little after its time.
  const wanted = isOver ? video.duration : playerTime() + 2e-3;
  const shouldRun = player.frameRequest !== null && !isOver;
  if (Math.abs(video.currentTime - wanted) > (shouldRun ? MOST_DRIFT : 1e-3)) video.currentTime = wanted;
  if (!shouldRun) video.pause();
  else if (video.paused && !video.ended) video.play().catch(() => {}); // It is refused when paused again at once.
}

function showRow(row) {
  player.row = row;
  const clock = `${playerTime().toFixed(2)} s`;
  Object.assign(byId("time"), { value: row, ariaValueText: clock });
  byId("clock").textContent = clock;
  for (const plot of player.plots) plot.show(playerTime());
  for (const track of player.tracks) {
    drawTopView(track, playerTime());
    syncVideo(track);
  }
  showEpisodeLink();
}

function stopClock() {
  cancelAnimationFrame(player.frameRequest);
  player.frameRequest = null;
  byId("play").textContent = "Play";
}

function seek(time) {
  stopClock();
  showRow(rowAt(player.times, time));
}

function seekAndRemember(time) {
  seek(time);
  location.replace(linkTo({ episode: opened.episode.id, t: playerTime() }));
}

function play() {
  const end = player.times.at(-1);
  const start = performance.now() - 1000 * (playerTime() < end ? playerTime() : 0);
  byId("play").textContent = "Pause";
  player.frameRequest = requestAnimationFrame(function tick() {
    const time = (performance.now() - start) / 1000;
    if (time >= end) return seekAndRemember(end);
    player.frameRequest = requestAnimationFrame(tick);
    showRow(rowAt(player.times, time));
  });
}

function showCamera() {
  const asked = address().get("camera");
  if ([...byId("camera").options].some(({ value }) => value === asked)) byId("camera").value = asked;
  else byId("camera").selectedIndex = 0;
  for (const track of player.tracks) showVideo(track, byId("camera").value);
}

function caption({ episode, side }) {
  const ending = ` after ${episode.duration.toFixed(2)} s`;
  return make("figcaption", {}, styled("strong", side, episode.policy), " ", statusOf(episode), ending);
}

// With no tracks, nothing of the last episode is left on the page.
function setTracks(tracks) {
  stopClock();
  player.tracks.forEach(dropVideo);
  player.tracks = tracks;
  player.times = [...new Set(tracks.flatMap(({ view }) => view.series.time))].sort((a, b) => a - b);
  player.plots = tracks.length ? PLOTS.map((plot) => makePlot(plot, tracks, player.times.at(-1), seekAndRemember)) : [];
  player.row = 0;
  byId("stage").hidden = !tracks.length;
  byId("stage").classList.toggle("pair", tracks.length > 1);
  byId("screens").replaceChildren(...tracks.map((track) => make("figure", {}, caption(track), track.screen)));
  byId("top-views").replaceChildren(...tracks.map(({ canvas }) => canvas));
  byId("plots").replaceChildren(...player.plots.map(({ element }) => element));
  byId("clock").textContent = "";
  byId("time").max = player.times.length - 1;
  const cameras = new Set(tracks.flatMap(({ episode }) => Object.keys(episode.videos)));
  byId("camera").replaceChildren(...[...cameras].map((name) => new Option(name, name)));
  byId("camera").hidden = cameras.size < 2;
  showCamera();
}

function setUpPlayer() {
  const redraw = () => player.tracks.length && showRow(player.row);
  byId("play").onclick = () => (player.frameRequest === null ? play() : seekAndRemember(playerTime()));
  byId("time").oninput = ({ target }) => seek(player.times[target.value]);
  byId("time").onchange = () => seekAndRemember(playerTime());
  byId("camera").onchange = ({ target }) => location.replace(linkTo({ camera: target.value }));
  addEventListener("resize", redraw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
    for (const track of player.tracks) track.ground = themedGround(track.picture);
    redraw();
  });
}
