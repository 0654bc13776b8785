// Shows a dataset. Users' text only ever becomes text nodes, and only the records in sight have elements.

const GAP = 10, CAPTION = 48; // of the grid's items, in pixels
const CROPPED_SIDE = 768; // of the pictures that boxes are cut from
const TALLEST = 15e6; // a browser cuts off a taller element, so a longer grid scrolls faster instead
const CARDS_A_REQUEST = 16, REQUESTS_AT_ONCE = 3, EVIDENCE_IN_A_LINE = 10, CHOICES_SHOWN = 100;
const BESIDE_EVIDENCE = ["any", "wrong_label", "outlier", "blurred", "leak", "conflict", "exact_copy"];

const $ = (id) => document.getElementById(id);
const grid = $("grid"), record = $("record"), picker = $("picker"), filters = $("filters");

let dataset; // as the server describes it
let rows = [], cursor = 0; // the rows that pass the filters, and the index of the selected one
let leastWidth = 170; // of a column
let inLines = false; // whether each has a line to itself, with its evidence
let opened = null; // the row that is shown in full
let marks = new Map(); // by image: its new labels, or null to remove it
let look = { side: 0, overlays: true, findings: false }; // a card that was drawn with another is fetched again
const small = { full: false, spare: 60, cards: new Map(), pending: new Set(), requests: 0 };
const large = { full: true, spare: 1, cards: new Map(), pending: new Set(), requests: 0 };
const items = new Map(); // the grid's elements, by index

// Asking the server

async function ask(call, question = {}) {
  const request = { method: "POST", body: JSON.stringify({ state: dataset?.state, ...question }) };
  const response = await fetch(call, request).catch(() => null);
  if (!response || response.status === 403) throw Error("The viewer has stopped. Start it, and open its new URL.");
  if (response.status === 409) {
    if (call === "mark") sessionStorage.notice = "The dataset has changed, so your last mark was not made.";
    location.reload();
    return new Promise(() => {});
  }
  const answer = await response.json();
  if (!response.ok) throw Error(answer.error);
  return answer;
}

function tell(message) {
  $("notice").textContent = message;
  $("notice").togglePopover(Boolean(message));
}

// Fetches the cards that are wanted now, so that those which have been scrolled past cost nothing.
function load(store, wanted) {
  const missing = [...new Set(wanted)].filter((row) => store.cards.get(row)?.look !== look && !store.pending.has(row));
  while (missing.length && store.requests < REQUESTS_AT_ONCE) fetchCards(store, missing.splice(0, CARDS_A_REQUEST));
  for (const row of store.cards.keys()) {
    if (store.cards.size > wanted.length + store.spare && !wanted.includes(row)) forget(store, row);
  }
}

function forget(store, row) {
  for (const drawn of store.cards.get(row)?.pictures ?? []) drawn.bitmap.close();
  store.cards.delete(row);
}

// Bitmaps and canvases can be freed at once. Chromium keeps a gigabyte of `img` elements that were scrolled past.
async function decode(drawn) {
  const text = atob(drawn.uri.split(",")[1]), bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  Object.assign(drawn, { uri: null, bitmap: await createImageBitmap(new Blob([bytes])) });
}

function empty(node) {
  for (const canvas of node.querySelectorAll("canvas")) canvas.width = 0;
  node.replaceChildren();
  return node;
}

async function fetchCards(store, batch) {
  const asked = look;
  store.requests++;
  batch.forEach((row) => store.pending.add(row));
  try {
    const { cards } = await ask("cards", { rows: batch, full: store.full, ...asked });
    await Promise.all(cards.flatMap((card) => card.pictures ?? []).map(decode));
    for (const card of cards) {
      forget(store, card.row);
      store.cards.set(card.row, { ...card, look: asked });
    }
  } finally {
    store.requests--;
    batch.forEach((row) => store.pending.delete(row));
  }
  render();
}

// Drawing a record

function el(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children.flat().filter(Boolean));
  return node;
}

function styled(node, styles) {
  for (const [name, value] of Object.entries(styles)) node.style.setProperty(name, value);
  return node;
}

function placed(node, percents) {
  for (const side of ["top", "left", "height", "width"]) if (side in percents) node.style[side] = `${percents[side]}%`;
  return node;
}

const button = (text, className, title, onclick) => Object.assign(el("button", className, text), { title, onclick });
const inWords = (reason) => reason[0].toUpperCase() + reason.slice(1).replaceAll("_", " ");
const number = (count) => count.toLocaleString("en");

// Draws the part of a picture within these corners.
function frameOf({ bitmap }, [top, left, bottom, right] = [0, 0, 1, 1]) {
  const width = Math.ceil((right - left) * bitmap.width), height = Math.ceil((bottom - top) * bitmap.height);
  const canvas = Object.assign(el("canvas", bitmap.width <= 64 ? "coarse" : ""), { width, height });
  const context = canvas.getContext("2d", { willReadFrequently: true }); // keeps it off the GPU
  context.drawImage(bitmap, -left * bitmap.width, -top * bitmap.height);
  return styled(el("div", "frame", canvas), { "--ratio": width / height });
}

// Shows just the `box` that is in question, or else all of the picture, with any `spot` lit.
function pictureOf(drawn, { box, spot }) {
  if (box) return el("div", "picture", frameOf(drawn, box));
  const frame = frameOf(drawn);
  for (const each of drawn.boxes) {
    const node = Object.assign(el("div", "box", each.name && el("span", "cut", each.name)), { title: each.name });
    frame.append(styled(placed(node, each), { "--colour": each.colour }));
  }
  for (const point of drawn.points) frame.append(placed(el("i", point.is_hidden ? "point unseen" : "point"), point));
  if (spot) {
    const [top, left, bottom, right] = spot.map((side) => 100 * side);
    frame.append(placed(el("div", "spot"), { top, left, height: bottom - top, width: right - left }));
  }
  if (drawn.caption) frame.append(el("small", "cut", drawn.caption));
  return el("div", "picture", frame);
}

function labelsOf(card) {
  const own = card.labels.join(", "), mark = marks.get(card.image);
  return mark ? [mark.join(", "), " ", el("s", "", own)] : own;
}

// An exhibit names a row, and perhaps one of its boxes.
function figureOf(exhibit, card = small.cards.get(exhibit.row)) {
  if (!card) return el("figure", "", el("div", "pictures"), el("figcaption", ""));
  const { pictures = [], values = {}, captions = [] } = card, mark = marks.get(card.image);
  const frames = el("div", "pictures", pictures.map((each) => pictureOf(each, exhibit)));
  if (pictures.length) frames.style.gridTemplateColumns = `repeat(${Math.ceil(Math.sqrt(pictures.length))}, 1fr)`;
  else frames.append(el("small", "", card.error ?? "No picture"));
  const reasons = [...Map.groupBy(card.findings, (each) => inWords(each.reason))];
  const badges = mark === undefined
    ? reasons.map(([reason, { length }]) => el("span", "badge", length > 1 ? `${reason} ×${length}` : reason))
    : el("span", "badge mark", mark ? "Relabel" : "Remove");
  const column = filters.elements.column.value;
  const value = column ? `${column}: ${values[column] || "missing"}` : captions[0];
  const name = card.name.split("/").pop(), where = dataset.splits.length > 1 ? `${card.split} · ${name}` : name;
  const [title, ...rest] = [exhibit.label ?? labelsOf(card), value, where].filter(Boolean);
  const caption = el("figcaption", "", title === value && value.length > 30
    ? el("span", "prose", value.slice(value.indexOf(": ") + 2))
    : [el("b", "cut", title), el("small", "cut", rest.join(" · "))]);
  const state = mark === undefined ? "" : mark ? "relabelled" : "removed";
  const figure = el("figure", state, frames, el("div", "badges", badges), caption);
  return Object.assign(figure, { title: [card.name, ...captions].join("\n"), onclick: () => open(card.row) });
}

function actionsOf(card) {
  const suggested = suggestionFor(card), isMarked = marks.has(card.image);
  const remove = `Remove${card.sharers ? ` all ${number(card.sharers + 1)}` : dataset.overlays ? " image" : ""}`;
  const action = (text, name, key) => button(text, name, `Key: ${key}`, () => act(name, card));
  return el("div", "actions",
    suggested && !isMarked && action(`Accept ${suggested}`, "accept", "A"),
    card.may.relabel && action("Relabel", "relabel", "R"),
    isMarked ? action("Unmark", "unmark", "U") : card.may.remove && action(remove, "remove", "X"));
}

function verdictOf(finding) {
  const hint = finding.suggested && el("p", "", "Looks like ", el("b", "", finding.suggested));
  return el("div", "doubt", el("h3", "", inWords(finding.reason)), hint, el("small", "", finding.detail));
}

const evidenceOf = (exhibits) => el("div", "evidence", exhibits.map((exhibit) => figureOf(exhibit)));

function findingInLine(card) {
  return card?.findings.find((each) => each.reason === filters.elements.finding.value) ?? card?.findings[0];
}

// Rebuilds an element only when something that it shows is another object than before.
function update(node, shown, build) {
  if (shown.length === node.shown?.length && shown.every((each, at) => each === node.shown[at])) return;
  node.shown = shown;
  empty(node).append(...build().filter(Boolean));
}

const stateOf = (row) => [small.cards.get(row), JSON.stringify(marks.get(small.cards.get(row)?.image))];

// The grid

function measure() {
  const room = grid.clientWidth - GAP;
  const columns = inLines ? 1 : Math.max(1, Math.floor(room / leastWidth));
  const width = room / columns, height = inLines ? (innerWidth > 760 ? 244 : 306) : Math.round(width + CAPTION);
  const whole = Math.ceil(rows.length / columns) * height + GAP, sheet = Math.min(whole, TALLEST);
  const speed = whole > sheet ? (whole - grid.clientHeight) / (sheet - grid.clientHeight) : 1;
  return { columns, width, height, sheet, speed };
}

function render() {
  const { columns, width, height, sheet, speed } = measure();
  $("sheet").style.height = `${sheet}px`;
  const sharp = Math.max(1.25, devicePixelRatio) * (inLines ? height - CAPTION - GAP : width - GAP);
  const side = inLines && dataset.overlays ? CROPPED_SIDE : Math.min(1024, 32 * Math.ceil(sharp / 32));
  if (side > look.side || side < look.side / 1.5) look = { ...look, side };
  const top = grid.scrollTop * speed;
  const first = Math.floor(top / height) * columns;
  const end = Math.min(rows.length, Math.ceil((top + grid.clientHeight) / height + 1) * columns);
  for (const [index, item] of items) if (index < first || index >= end) items.delete(index), empty(item).remove();
  const wanted = [...(opened === null ? [] : renderRecord()), ...rows.slice(first, end)];
  for (let index = first; index < end; index++) {
    const item = items.get(index) ?? addItem(index), row = rows[index], card = small.cards.get(row);
    const x = GAP + (index % columns) * width, y = GAP + Math.floor(index / columns) * height - top + grid.scrollTop;
    styled(item, { left: `${x}px`, top: `${y}px`, width: `${width - GAP}px`, height: `${height - GAP}px` });
    item.ariaSelected = index === cursor;
    const finding = inLines && findingInLine(card);
    const exhibits = finding ? finding.evidence.slice(0, EVIDENCE_IN_A_LINE) : [];
    wanted.push(...exhibits.map((each) => each.row));
    update(item, [row, ...exhibits.map((each) => each.row)].flatMap(stateOf), () => finding
      ? [figureOf(finding), el("div", "verdict", verdictOf(finding), actionsOf(card)), evidenceOf(exhibits)]
      : [figureOf({ row }), card && actionsOf(card)]);
  }
  grid.setAttribute("aria-activedescendant", `item${cursor}`);
  load(small, wanted);
}

function addItem(index) {
  const item = Object.assign(el("div", inLines ? "item line" : "item"), { id: `item${index}`, role: "option" });
  item.addEventListener("click", () => (cursor = index, grid.focus(), render()), { capture: true });
  items.set(index, item);
  return $("sheet").appendChild(item);
}

function moveTo(index) {
  cursor = Math.max(0, Math.min(rows.length - 1, index));
  const { columns, height, sheet, speed } = measure(), y = Math.floor(cursor / columns) * height;
  $("sheet").style.height = `${sheet}px`;
  grid.scrollTop = Math.min(y, Math.max(grid.scrollTop * speed, y + height + GAP - grid.clientHeight)) / speed;
  if (opened !== null) opened = rows[cursor];
  render();
}

// One record in full

function open(row) {
  opened = row;
  render();
  if (!record.open) record.showModal();
  record.focus();
}

// Gives the rows whose small cards it shows.
function renderRecord() {
  load(large, [opened]);
  const card = large.cards.get(opened) ?? small.cards.get(opened);
  const needed = [opened, ...(card?.findings ?? []).flatMap((each) => each.evidence.map((exhibit) => exhibit.row))];
  update(record, [card, cursor, ...needed.flatMap(stateOf)], () => {
    const place = `${opened === rows[cursor] ? "" : "Evidence for "}${number(cursor + 1)} of ${number(rows.length)}`;
    const steps = el("nav", "",
      el("small", "", place),
      dataset.overlays && button("Overlays", look.overlays ? "active" : "", "Key: O", toggleOverlays),
      button("←", "", "Previous", () => moveTo(cursor - 1)), button("→", "", "Next", () => moveTo(cursor + 1)),
      button("Close", "", "Key: Esc", () => record.close()));
    const spot = inLines && opened === rows[cursor] && findingInLine(card)?.box;
    return [figureOf({ row: opened, spot }, card), el("aside", "", steps, card && factsOf(card))];
  });
  return needed;
}

function factsOf(card) {
  const { path, split, place, size: [height, width] } = card, size = width && `${width} × ${height}`;
  const facts = [card.values ?? {}, { size, split, path, place }].flatMap(Object.entries);
  const swatch = ([name, colour]) => styled(el("span", "", name), { "--colour": colour });
  const withSubject = (finding) => (finding.box ? [finding, ...finding.evidence] : finding.evidence);
  const sharers = `A mark also applies to ${number(card.sharers)} more: the image's other records and exact copies.`;
  return [
    el("h2", "", labelsOf(card) || card.name),
    card.may.remove && actionsOf(card),
    card.may.remove && card.sharers && el("small", "", sharers),
    el("p", "legend", (card.legend ?? []).map(swatch)),
    ...card.findings.map((each) => el("section", "", verdictOf(each), evidenceOf(withSubject(each)))),
    el("dl", "", facts.flatMap(([name, value]) => (value ? [el("dt", "", name), el("dd", "", value)] : []))),
  ];
}

function toggleOverlays() {
  look = { ...look, overlays: !look.overlays };
  render();
}

// Marking

const suggestionFor = (card) => card.may.relabel && card.findings.find((each) => each.suggested)?.suggested;

function act(name, card) {
  if (!card?.may.remove) return;
  if (name === "relabel" && card.may.relabel) pick(card);
  if (name === "accept" && suggestionFor(card)) mark(card, [suggestionFor(card)]);
  if (name === "remove") mark(card, null);
  if (name === "unmark") mark(card, []);
}

let saving = Promise.resolve(); // marks are sent in turn, and shown only once they are saved

function mark(card, labels) {
  saving = saving.then(() => ask("mark", { rows: [card.row], labels })).then(showMarks, (error) => tell(error.message));
  if (card.row === rows[cursor] && labels?.length !== 0) moveTo(cursor + 1);
}

function showMarks(answer) {
  marks = new Map(answer.marks);
  const removed = answer.marks.filter(([, labels]) => !labels).length;
  const counts = [[marks.size - removed, "relabel"], [removed, "remove"]].filter(([count]) => count);
  $("marked").textContent = counts.map(([count, verb]) => `${number(count)} to ${verb}`).join(", ");
  if ($("command").textContent !== answer.command) $("command").textContent = answer.command;
  $("copy").textContent = "Copy command";
  $("saved").hidden = !answer.command;
  render();
}

// Asks for a class, with those of the evidence first. Where an image may have several, each choice ticks one.
function pick(card) {
  const typed = $("typed"), ticked = new Set(card.may.several ? marks.get(card.image) ?? card.labels : []);
  const near = card.findings.flatMap((each) => each.evidence).flatMap(({ row }) => small.cards.get(row)?.labels);
  const likely = [suggestionFor(card), ...near].filter((name) => dataset.choices.includes(name));
  const classes = [...new Set([...ticked, ...likely, ...dataset.choices])];
  let names, at;

  function save() {
    if (!ticked.size) return;
    picker.close();
    mark(card, [...ticked]);
  }
  function choose(name) {
    if (!ticked.delete(name)) ticked.add(name);
    if (!card.may.several) return save();
    typed.value = "";
    typed.focus();
    narrow();
  }
  function narrow() {
    const text = typed.value.trim().toLowerCase();
    const rank = (name) => name.toLowerCase().indexOf(text) - (name.toLowerCase() === text) - (name === typed.value);
    const found = classes.filter((name) => name.toLowerCase().includes(text));
    names = found.sort((one, other) => rank(one) - rank(other)).slice(0, CHOICES_SHOWN);
    highlight(card.may.several && !text ? -1 : 0);
  }
  function highlight(index) {
    at = Math.min(index, names.length - 1);
    const option = (name, own) => Object.assign(el("div", ticked.has(name) ? "cut ticked" : "cut", name),
      { role: "option", ariaSelected: own === at, onclick: () => choose(name) });
    $("choices").replaceChildren(...names.map(option));
    $("choices").children[at]?.scrollIntoView({ block: "nearest" });
    $("chosen").textContent = [...ticked].join(", ");
  }
  function enter() {
    if (at >= 0) choose(names[at]);
    else if (!typed.value) save();
  }

  typed.oninput = narrow;
  const by = (step) => () => highlight(Math.max(0, at + step));
  typed.onkeydown = (event) => press(event, { ArrowDown: by(1), ArrowUp: by(-1), Enter: enter });
  $("save").onclick = save;
  $("several").hidden = !card.may.several;
  typed.value = "";
  picker.showModal();
  narrow();
}

// Filtering

function fill(name, all, options) {
  const select = filters.elements[name], wanted = new URLSearchParams(location.hash.slice(1)).get(name) ?? "";
  select.replaceChildren(new Option(all, ""));
  for (const [value, text] of options) select.add(new Option(text, value));
  select.value = options.some(([value]) => value === wanted) ? wanted : "";
  select.hidden = !options.length;
}

const withCounts = (pairs, spell = String) => pairs.map(([name, n]) => [name, `${spell(name)} (${number(n)})`]);
let latestSearch;

// A column is searched a step at a time, and each step shows what has been found.
async function search(start = 0) {
  const question = latestSearch = Object.fromEntries([...filters.elements].map((field) => [field.name, field.value]));
  history.replaceState(null, "", `#${new URLSearchParams(Object.entries(question).filter(([, value]) => value))}`);
  for (const field of filters.elements) field.classList.toggle("active", Boolean(field.value));
  filters.elements.condition.hidden = !question.column;
  for (let searched = 0, isFirst = true; searched < 1; isFirst = false) {
    const answer = await ask("rows", question).catch((error) => ({ rows: [], searched: 1, error }));
    if (question !== latestSearch) return;
    ({ rows, searched } = answer);
    const total = `${number(dataset.records)} record${dataset.records === 1 ? "" : "s"}`;
    const share = rows.length === dataset.records ? total : `${number(rows.length)} of ${total}`;
    const progress = searched < 1 ? ` · ${Math.floor(100 * searched)}% searched` : "";
    $("count").textContent = `version ${dataset.version} · ${share}${progress}`;
    $("nothing").textContent = answer.error?.message ?? "No record passes these filters.";
    $("nothing").hidden = rows.length > 0 || searched < 1;
    if (!isFirst) render();
    else {
      inLines = BESIDE_EVIDENCE.includes(question.finding);
      items.clear();
      empty($("sheet"));
      moveTo(start);
    }
  }
}

async function loadFindings() {
  const { findings } = await ask("findings");
  if (findings.length) look = { ...look, findings: true };
  const any = findings.length > 1 ? [["any", "Any finding"]] : [];
  fill("finding", "All records", [...any, ...withCounts(findings, inWords), ...markedOption]);
  render();
}

// Keys

function press(event, actions) {
  const action = actions[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  event.preventDefault();
  event.stopPropagation();
  action();
}

function onKey(event) {
  if (picker.open || (event.target.matches("button") && ["Enter", " "].includes(event.key))) return;
  if (filters.contains(event.target)) return press(event, { Enter: () => grid.focus(), Escape: () => grid.focus() });
  const { columns, height } = measure(), line = record.open ? 1 : columns;
  const page = columns * Math.max(1, Math.floor(grid.clientHeight / height));
  const by = (step) => () => moveTo(cursor + step);
  const marking = (name) => () => event.repeat || act(name, small.cards.get(opened ?? rows[cursor]));
  const zoom = (factor) => () => (leastWidth = Math.min(700, Math.max(110, leastWidth * factor)), moveTo(cursor));
  const toggle = () => (record.open ? record.close() : rows.length && open(rows[cursor]));
  press(event, {
    ArrowLeft: by(-1), ArrowRight: by(1), ArrowUp: by(-line), ArrowDown: by(line),
    PageUp: by(-page), PageDown: by(page), Home: by(-Infinity), End: by(Infinity),
    Enter: toggle, " ": toggle, o: toggleOverlays, "/": () => filters.elements.name.focus(),
    "+": zoom(1.25), "=": zoom(1.25), "-": zoom(0.8),
    x: marking("remove"), Delete: marking("remove"), r: marking("relabel"), a: marking("accept"), u: marking("unmark"),
  });
}

// Starting

addEventListener("unhandledrejection", (event) => tell(event.reason.message));
dataset = await ask("dataset").catch((error) => (tell(error.message), Promise.reject(error)));
document.title = $("title").textContent = dataset.name;
$("refusal").textContent = dataset.refusal;
for (const key of document.querySelectorAll(".marking")) key.hidden = Boolean(dataset.refusal);
for (const key of document.querySelectorAll(".labelling")) key.hidden ||= !dataset.choices.length;
$("overlays").hidden = !dataset.overlays;

const given = new URLSearchParams(location.hash.slice(1));
for (const name of ["name", "condition"]) filters.elements[name].value = given.get(name) ?? "";
fill("split", "All splits", dataset.splits.length > 1 ? withCounts(dataset.splits) : []);
fill("label", "All classes", withCounts(dataset.classes));
fill("column", "Column…", dataset.columns.map((name) => [name, name]));
const markedOption = dataset.refusal ? [] : [["marked", "Marked"]];
fill("finding", "All records", markedOption);

let typing, byMouse;
filters.addEventListener("pointerdown", () => byMouse = true);
filters.addEventListener("keydown", () => byMouse = false);
filters.oninput = ({ target }) => {
  clearTimeout(typing);
  if (target.matches("input")) return typing = setTimeout(search, 200);
  search();
  if (byMouse) (target.name === "column" && target.value ? filters.elements.condition : grid).focus(); // ready for keys
};
filters.onsubmit = (event) => event.preventDefault();
grid.onscroll = onresize = render;
record.onclose = () => record.open || (opened = null, grid.focus());
$("marked").onclick = () => (filters.reset(), filters.elements.finding.value = "marked", search(), grid.focus());
$("copy").onclick = async () => {
  await navigator.clipboard.writeText($("command").textContent);
  $("copy").textContent = "Copied";
};
addEventListener("keydown", onKey);
addEventListener("pagehide", () => sessionStorage.cursor = cursor);
addEventListener("focus", async () => { // the user may be back from running the command
  const now = await ask("dataset");
  if (now.state === dataset.state) showMarks(now);
  else location.reload();
});

showMarks(dataset);
tell(sessionStorage.notice ?? "");
delete sessionStorage.notice;
grid.focus();
if (given.has("finding")) await loadFindings();
await search(Number(sessionStorage.cursor ?? 0));
while (small.requests) await new Promise((resolve) => setTimeout(resolve, 50)); // the first screen goes first
if (!given.has("finding")) await loadFindings();
