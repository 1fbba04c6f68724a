// An episode from above.

// The stored picture of the ground, by the red of each of its four colours. view.py writes it.
const GROUND_KINDS = new Map([[245, "unseen"], [214, "verge"], [178, "road"], [70, "wall"]]);
const themeColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// The ground in the page's colours, light or dark.
function themedGround(picture) {
  const canvas = make("canvas", { width: picture.width, height: picture.height });
  const pen = canvas.getContext("2d");
  const channels = (name) => themeColour(name).match(/\w\w/g).map((digits) => parseInt(digits, 16));
  const palette = new Map([...GROUND_KINDS].map(([red, name]) => [red, channels(name)]));
  pen.drawImage(picture, 0, 0);
  const pixels = pen.getImageData(0, 0, canvas.width, canvas.height);
  for (let at = 0; at < pixels.data.length; at += 4) pixels.data.set(palette.get(pixels.data[at]) ?? [], at);
  pen.putImageData(pixels, 0, 0);
  return canvas;
}

function strokeLine(pen, points, colour, width) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  Object.assign(pen, { strokeStyle: colour, lineWidth: width, lineJoin: "round" }).stroke();
}

function drawBox(pen, [x, y, yaw], [length, width], colour, metresPerPixel) {
  pen.save();
  pen.translate(x, y);
  pen.rotate(yaw);
  pen.fillStyle = colour;
  pen.fillRect(-length / 2, -width / 2, length, width);
  const arrow = [[length / 5, width / 3], [length / 2.4, 0], [length / 5, -width / 3]];
  strokeLine(pen, arrow, "#fff", 1.2 * metresPerPixel);
  pen.restore();
}

function drawScaleBar(pen, height, pixelsPerMetre) {
  pen.fillStyle = themeColour("card");
  pen.fillRect(6, height - 30, Math.max(10 * pixelsPerMetre, 28) + 12, 24);
  strokeLine(pen, [[12, height - 11], [12 + 10 * pixelsPerMetre, height - 11]], themeColour("ink"), 2);
  Object.assign(pen, { fillStyle: themeColour("ink"), font: "12px system-ui, sans-serif" });
  pen.fillText("10 m", 12, height - 16);
}

function drawTopView({ canvas, view, ground, side }, time) {
  const { ego, route, actors } = view;
  const row = rowAt(view.series.time, time);
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);

  const [left, bottom, groundWidth, groundHeight] = view.ground.box;
  const scale = Math.max(width / Math.min(groundWidth - 20, 90), height / (groundHeight - 20));
  // It follows the ego only where the whole drive does not fit.
  const follow = (at, low, size, half) => Math.min(Math.max(at, low + 10 + half), low + size - 10 - half);
  const x = follow(ego.places[row][0] + 10, left, groundWidth, width / scale / 2);
  const y = follow(ego.places[row][1], bottom, groundHeight, height / scale / 2);
  const egoColour = themeColour(side === "first" ? "ego" : "other");
  const [ownColour, recordedColour] = ["own", "recorded"].map(themeColour);

  pen.save();
  pen.transform(scale, 0, 0, -scale, width / 2 - scale * x, height / 2 + scale * y);
  pen.drawImage(ground, ...view.ground.box);
  pen.setLineDash([0.8, 0.6]);
  strokeLine(pen, route, "#fff", 2 / scale);
  pen.setLineDash([]);
  strokeLine(pen, ego.places.slice(0, row + 1), egoColour, 2 / scale);
  for (const actor of actors) {
    const [, ...pose] = actor.moves.findLast(([from]) => from <= row) ?? [];
    if (pose.length) drawBox(pen, pose, actor.size, actor.own ? ownColour : recordedColour, 1 / scale);
  }
  drawBox(pen, ego.places[row], ego.size, egoColour, 1 / scale);
  pen.restore();
  drawScaleBar(pen, height, scale);
}
