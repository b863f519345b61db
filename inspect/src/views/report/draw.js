"use strict";
// The job's text reaches the page only through textContent.
const job = JSON.parse(document.getElementById("data").textContent);
const colour = {
  starting: "#e3e7ec", running: "#5b9bd5", waiting: "#dbe9f7", replay: "#f5a623", kill: "#d0021b",
  daemon: "#8e44ad", snapshot: "#14532d", checkpoint: "#000000", memory: "#5b9bd5", disk: "#8e6c3a",
  ink: "#556070",
};
const duration = Math.max(job.seconds, 1e-6);

function add(parent, tag, text = "") {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = text;
  return child;
}

function fillTable(id, rows, cell = "td") {
  for (const row of rows) {
    const line = add(document.getElementById(id), "tr");
    row.forEach(text => add(line, cell, text));
  }
}

function legend(id, entries) {
  for (const [name, text] of entries) {
    const entry = add(document.getElementById(id), "span");
    add(entry, "i").style.background = colour[name];
    entry.append(text);
  }
}

function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return `${+(count / 1024 ** power).toPrecision(4)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function seconds(time) {
  const [size, unit] = duration < 1 ? [1e-3, "ms"] : duration < 7200 ? [1, "s"] : [3600, "h"];
  return `${+(time / size).toPrecision(4)} ${unit}`;
}

function blend(from, to, share) {
  const part = (hex, at) => parseInt(hex.slice(at, at + 2), 16);
  return `rgb(${[1, 3, 5].map(at => Math.round(part(from, at) * (1 - share) + part(to, at) * share))})`;
}

// A canvas whose origin is the corner of its plot. `describe` gives the text for a point of it.
function chart(id, width, height, [top, right, bottom, left], describe) {
  const canvas = document.getElementById(id), scale = window.devicePixelRatio || 1;
  const outer = width + left + right;
  [canvas.width, canvas.height] = [outer * scale, (height + top + bottom) * scale];
  canvas.style.width = `${outer}px`;
  const pen = canvas.getContext("2d"), tip = document.getElementById("tip");
  pen.scale(scale, scale);
  pen.translate(left, top);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  canvas.onmouseleave = () => (tip.hidden = true);
  canvas.onmousemove = event => {
    const zoom = outer / canvas.clientWidth;
    const [x, y] = [event.offsetX * zoom - left, event.offsetY * zoom - top];
    tip.hidden = x < 0 || y < 0 || x >= width || y >= height;
    tip.textContent = tip.hidden ? "" : describe(x / width, y / height);
    tip.style.left = `${Math.min(event.clientX + 14, window.innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${event.clientY + 14}px`;
  };
  return {
    pen,
    box(fill, x, y, w, h) { pen.fillStyle = fill; pen.fillRect(x, y, w, h); },
    label(text, x, y, align) { pen.fillStyle = colour.ink; pen.textAlign = align; pen.fillText(text, x, y); },
  };
}

function timeAxis(plot, width, height, most) {
  const unit = duration < 7200 ? 1 : 3600, base = unit * 10 ** Math.floor(Math.log10(duration / unit / most));
  const step = [1, 2, 5, 10].map(factor => factor * base).find(step => duration / step <= most);
  for (let tick = 0; tick * step <= duration; tick++) {
    const x = tick * step / duration * width;
    plot.box(colour.ink, Math.floor(x), height, 1, 4);
    plot.label(seconds(tick * step), x, height + 13, "center");
  }
}

// The indices that get a label, when each takes `size` pixels and a label needs `room`.
function labelled(count, size, room) {
  const every = 2 ** Math.max(0, Math.ceil(Math.log2(room / size)));
  return Array.from({ length: Math.ceil(count / every) }, (_, index) => index * every);
}

function drawTimeline() {
  const row = job.ranks > 768 ? 768 / job.ranks : Math.min(22, Math.floor(768 / job.ranks));
  const [width, height, bar] = [1000, row * job.ranks, row >= 6 ? row - 2 : row];
  const x = time => time / duration * width;
  const plot = chart("timeline", width, height, [10, 30, 24, 62], (across, down) => {
    const isNear = failure => Math.abs(x(failure.time) - across * width) < 7
      && (failure.rank === null || Math.abs((failure.rank + 0.5) * row - down * height) < Math.max(7, row / 2));
    const near = job.failures.find(isNear);
    return near ? `${seconds(near.time)}: ${near.cause}` : `rank ${Math.floor(down * job.ranks)} at ${seconds(across * duration)}`;
  });
  const shades = Array.from({ length: 10 }, (_, ninths) => blend(colour.running, colour.waiting, ninths / 9));
  job.joined.forEach((joined, rank) => {
    const digits = job.waiting[rank] || "0", step = width / digits.length;
    [...digits].forEach((digit, bin) => plot.box(shades[digit], bin * step, rank * row, step, bar));
    plot.box(colour.starting, 0, rank * row, x(joined ?? duration), bar);
  });
  for (const [name, points] of [["snapshot", job.snapshots], ["checkpoint", job.checkpoints]]) {
    points.forEach(([rank, time]) => plot.box(colour[name], x(time) - 1, rank * row, 2, bar));
  }
  // Failures keep a size that can be seen, however thin the rows are.
  const thick = Math.max(bar, 5), middle = rank => rank * row + bar / 2;
  for (const { victim, rank, time, recovery_seconds: recovery } of job.failures) {
    if (victim === "rank" && recovery !== null) {
      plot.box(colour.replay, x(time), middle(rank) - thick / 2, Math.max(x(recovery), 3), thick);
    }
  }
  for (const { victim, rank, time } of job.failures) {
    if (rank === null) {
      plot.box(colour.kill, x(time) - 1, -6, 2, height + 6);
      continue;
    }
    const { pen } = plot, [left, y] = [x(time), middle(rank)];
    pen.beginPath();
    [[0, -7], [4, 0], [0, 7], [-4, 0]].forEach(([dx, dy]) => pen.lineTo(left + dx, y + dy));
    pen.closePath();
    [pen.strokeStyle, pen.lineWidth, pen.fillStyle] = ["#fff", 2, victim === "daemon" ? colour.daemon : colour.kill];
    pen.stroke();
    pen.fill();
  }
  labelled(job.ranks, row, 18).forEach(rank => plot.label(`rank ${rank}`, -6, middle(rank), "right"));
  timeAxis(plot, width, height, 10);
  const waits = job.waiting.length ? [["running", "working"], ["waiting", "waiting in MPI"]] : [["running", "running"]];
  legend("timeline-legend", [["starting", "before MPI_Init"], ...waits, ["kill", "rank or job failed"],
    ["replay", "replay"], ["daemon", "daemon killed"], ["snapshot", "snapshot"], ["checkpoint", "checkpoint"]]);
}

function drawMatrix() {
  const { group, cells } = job.matrix, count = Math.ceil(job.ranks / group);
  const cell = Math.min(48, Math.floor(512 / count)), side = cell * count, across = Math.max(side, 240);
  const byPlace = new Map(cells.map(([row, column, ...rest]) => [row * count + column, rest]));
  const name = index => group === 1 ? `rank ${index}` : `ranks ${index * group}-${Math.min(job.ranks, (index + 1) * group) - 1}`;
  const plot = chart("matrix", side, side, [20, 10 + across - side, 44, 36], (right, down) => {
    const [row, column] = [down, right].map(share => Math.floor(share * count));
    const [messages, size] = byPlace.get(row * count + column) || [0, 0];
    return `${name(row)} to ${name(column)}: ${messages} messages, ${bytes(size)}`;
  });
  const most = cells.reduce((most, [, , , size]) => Math.max(most, size), 1);
  const shade = share => blend("#c6dbef", "#08306b", share), gap = cell >= 8 ? 1 : 0;
  plot.box("#f6f8fa", 0, 0, side, side);
  for (const [row, column, , size] of cells) {
    plot.box(shade(Math.log1p(size) / Math.log1p(most)), column * cell, row * cell, cell - gap, cell - gap);
  }
  for (const index of labelled(count, cell, 30)) {
    plot.label(index * group, -6, (index + 0.5) * cell, "right");
    plot.label(index * group, (index + 0.5) * cell, -10, "center");
  }
  for (let x = 0; x < across; x++) plot.box(shade(x / across), x, side + 12, 1, 10);
  for (const [share, align] of [[0, "left"], [0.5, "center"], [1, "right"]]) {
    plot.label(bytes(Math.round(Math.expm1(share * Math.log1p(most)))), share * across, side + 33, align);
  }
}

function drawLog() {
  const [width, height] = [400, 260], samples = [[0, 0, 0], ...job.log];
  const most = samples.reduce((most, [, memory, disk]) => Math.max(most, memory + disk), 1024);
  const step = 2 ** Math.ceil(Math.log2(most / 5)), top = Math.ceil(most / step) * step;
  const plot = chart("log", width, height, [20, 24, 24, 62], across => {
    const [, memory, disk] = samples.findLast(([time]) => time <= across * duration);
    return `${seconds(across * duration)}: ${bytes(memory)} in memory, ${bytes(disk)} on disk`;
  });
  for (let size = 0; size <= top; size += step) {
    plot.box(colour.starting, 0, Math.floor(height * (1 - size / top)), width, 1);
    plot.label(bytes(size), -6, height * (1 - size / top), "right");
  }
  for (const [name, withDisk] of [["disk", 1], ["memory", 0]]) {
    plot.pen.beginPath();
    for (const [time, memory, disk] of samples) {
      plot.pen.lineTo(time / duration * width, height * (1 - (memory + withDisk * disk) / top));
    }
    plot.pen.lineTo(samples.at(-1)[0] / duration * width, height);
    plot.pen.fillStyle = colour[name];
    plot.pen.fill();
  }
  timeAxis(plot, width, height, 6);
  legend("log-legend", [["memory", "in memory, all ranks"], ["disk", "spilled to disk"]]);
}

document.title = `Undying report: ${job.command}`;
fillTable("facts", job.facts);
if (job.failure_rows.length) fillTable("failures", [["Time", "Rung", "Cause", "Cost"]], "th");
fillTable("failures", job.failure_rows.length ? job.failure_rows : [["None."]]);
drawTimeline();
drawMatrix();
drawLog();
document.body.dataset.drawn = job.ranks;
