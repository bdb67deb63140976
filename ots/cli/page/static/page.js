// The server's reply to a label says that it is on disk, and brings the next row. Documents and
// labels only ever go into the page as text.
"use strict";

const MOST_WITH_KEYS = 9;
const MOST_LISTED = 200;
const POLL_MILLISECONDS = 1500;
const STAGES = {
  starting: "The model is not ready yet, so a download has only your own labels.",
  teaching: "Teaching the model: first rows that cover the file, then those it is least sure of.",
  checking: "Checking the model's answers on random rows.",
};
const OFFLINE =
  "ots-label is not answering, so nothing can be saved now. Your earlier labels are safe. " +
  "Run the same command again, and open the address that it prints.";

const element = (id) => document.getElementById(id);
const box = element("find");

let state = null;
let correcting = null; // A row from the list, which is shown in place of the next one.
let ownLabels = [];
let choices = []; // Those on show, as {name, description, isNew}.
let chosen = 0;
let isNaming = false; // Whether the box takes a new class's name.
let isSaving = false;
let saves = 0;
let drawn = ""; // What the row and the options were last drawn from.
const labelledHere = []; // The rows that this tab has labelled.

const shownRow = () => correcting ?? state?.row;
const hasMany = () => state.classes.length > MOST_WITH_KEYS;
const isTyping = () => hasMany() || isNaming || state.classes.length === 0;
const plain = (text) => text.toLowerCase().replace(/[\s_-]+/g, " ").trim();
const percent = (share) => `${Number((100 * share).toPrecision(2))}%`;

function make(tag, text, ...children) {
  const made = document.createElement(tag);
  made.dir = "auto";
  made.append(text, ...children);
  return made;
}

function show(id, text) {
  if (element(id).textContent !== (text ?? "")) element(id).textContent = text ?? "";
  element(id).hidden = !text;
}

async function request(path, body) {
  const sending = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const response = await fetch(path, sending).catch(() => null);
  const reply = await response?.json().catch(() => null);
  if (response?.ok && reply) return reply;
  throw new Error(typeof reply?.detail === "string" ? reply.detail : OFFLINE);
}

async function save(path, body, done) {
  if (isSaving) return; // A key that is pressed before its row has appeared labels nothing.
  isSaving = true;
  saves += 1;
  try {
    state = await request(path, body);
    correcting = null;
    isNaming = false;
    box.value = "";
    element("taken").textContent = done();
    show("problem", null);
    draw();
    placeFocus();
    if (!element("own").hidden) loadOwnLabels();
  } catch (error) {
    show("problem", `Not saved. ${error.message}`);
  } finally {
    isSaving = false;
  }
}

function give(label) {
  const row = shownRow();
  if (!row) return;
  save("label", { key: row.key, label }, () => {
    labelledHere.push(row.key);
    if (label === null) return "The last row was skipped, and counts as wrong.";
    return `The last row was saved as: ${label}`;
  });
}

function undo() {
  const key = labelledHere.at(-1) ?? state?.last;
  if (!key) return;
  save("label?undo=true", { key }, () => {
    labelledHere.pop();
    return "Undone.";
  });
}

async function poll() {
  const before = saves;
  try {
    const latest = await request("state");
    if (isSaving || saves !== before) return; // A label's own reply is newer.
    const isFirst = state === null;
    if (!isFirst && !correcting && latest.row && latest.row.key !== state.row?.key) {
      element("taken").textContent = "The work went on in another tab.";
    }
    state = latest;
    if (element("problem").textContent.endsWith(OFFLINE)) show("problem", null);
    draw();
    if (isFirst) placeFocus();
  } catch (error) {
    if (element("problem").hidden) show("problem", error.message);
  }
}

function draw() {
  const { labels, error, remaining, verdict } = state;
  const row = shownRow();
  element("download").download = state.output;
  show("question", state.question);
  show("labels", labels.toLocaleString());
  const estimate = error === null ? "not known yet" : percent(error);
  show("error", `${estimate} (${percent(state.risk)} allowed)`);
  const rounded = Number(remaining?.toPrecision(2)).toLocaleString();
  show("remaining", verdict ? "none" : remaining === null ? "not known yet" : `about ${rounded}`);
  element("progress").value = verdict ? 1 : remaining ? labels / (labels + remaining) : 0;
  const ending = `The column goes to ${state.output}. You may still correct labels.`;
  element("stage").textContent = verdict ? ending : STAGES[state.stage];
  show("notice", verdict ? null : state.notice);
  show("verdict", verdict);
  const was = correcting?.label === null ? "skipped" : `labelled ${correcting?.label}`;
  show("correcting", correcting && `Correcting a row that you ${was}. Escape leaves it as it is.`);
  element("asking").hidden = element("skip").disabled = element("new").disabled = !row;
  element("undo").disabled = !state.last;
  element("new").hidden = state.type !== "choice";

  const source = JSON.stringify([row?.key, state.classes, isNaming]);
  if (!row || source === drawn) return; // Drawing again would lose the focus and a selection.
  drawn = source;
  const parts = row.parts.flatMap(([name, text]) => [name && make("small", name), make("p", text)]);
  element("document").replaceChildren(...parts);
  element("document").scrollTop = 0;
  element("copies").textContent = row.copies > 1 ? `This label fills ${row.copies} rows.` : "";
  box.hidden = !isTyping();
  box.placeholder = hasMany() && !isNaming
    ? "Type to find an option, then press Enter"
    : "Name a new class for this row, then press Enter";
  drawOptions();
}

// Every typed word must be found. A whole name comes first, and then the names that start so.
function matches(typed) {
  const rank = ({ name }) => (plain(name) === typed ? 0 : plain(name).startsWith(typed) ? 1 : 2);
  const hasWords = (each) =>
    typed.split(" ").every((word) => plain(`${each.name} ${each.description}`).includes(word));
  return state.classes
    .map(([name, description]) => ({ name, description }))
    .filter(hasWords)
    .sort((one, other) => (typed ? rank(one) - rank(other) : 0));
}

function drawOptions() {
  const name = box.value.trim();
  choices = matches(plain(name));
  chosen = name ? 0 : -1;
  if (name && state.type === "choice" && !choices.some((each) => plain(each.name) === plain(name))) {
    const fresh = { name, description: "Add this as a new class", isNew: true };
    if (isNaming || !hasMany()) {
      choices.unshift(fresh);
    } else {
      choices.push(fresh);
      if (choices.length === 1) chosen = -1; // Or a slip of the finger would make a class.
    }
  }
  const buttons = choices.map((each, at) => {
    const key = isTyping() ? "" : make("kbd", keyOf(at));
    const note = each.description && make("small", each.description);
    const button = make("button", key, make("bdi", each.name), note);
    button.dir = "ltr";
    button.onclick = (event) => event.detail < 2 && give(each.name);
    return button;
  });
  element("options").replaceChildren(...buttons);
  move(0);
}

// Levels that are digits are their own keys, so that 0 is never labelled by pressing 1.
function keyOf(at) {
  const names = state.classes.map(([name]) => name);
  return names.every((name) => /^\d$/.test(name)) ? names[at] : String(at + 1);
}

function move(steps) {
  if (steps) chosen = Math.max(0, Math.min(chosen + steps, choices.length - 1));
  [...element("options").children].forEach((button, at) => {
    button.classList.toggle("chosen", at === chosen);
    if (steps && at === chosen) button.scrollIntoView({ block: "nearest" });
  });
}

function placeFocus() {
  for (const key of document.querySelectorAll("nav kbd")) {
    key.textContent = (isTyping() ? "Alt+" : "") + key.textContent.at(-1);
  }
  if (shownRow()) (isTyping() ? box : element("document")).focus({ preventScroll: !correcting });
}

function nameClass(wanted) {
  isNaming = wanted;
  if (!wanted) box.value = "";
  drawn = "";
  draw();
  placeFocus();
}

async function loadOwnLabels() {
  try {
    ownLabels = await request("labels");
    drawOwnLabels();
  } catch (error) {
    show("problem", error.message);
  }
}

function drawOwnLabels() {
  const typed = plain(element("filter").value);
  const textOf = (row) => row.parts.map(([, text]) => text).join(" ");
  const labelOf = (row) => row.label ?? "(skipped)";
  const found = ownLabels.filter((row) => plain(`${labelOf(row)} ${textOf(row)}`).includes(typed));
  const items = found.slice(0, MOST_LISTED).map((row) => {
    const button = make("button", make("b", labelOf(row)), make("small", textOf(row).slice(0, 300)));
    button.onclick = () => {
      correcting = row;
      nameClass(false);
    };
    return make("li", button);
  });
  element("entries").replaceChildren(...items);
  const more = found.length - items.length;
  element("more").textContent = more ? `Type above to find the ${more} older ones.` : "";
}

function toggleList() {
  const own = element("own");
  own.hidden = !own.hidden;
  element("list").setAttribute("aria-expanded", String(!own.hidden));
  if (own.hidden) return placeFocus();
  element("filter").focus();
  loadOwnLabels();
}

function stepBack() {
  if (!correcting && !isNaming && !box.value && !element("own").hidden) return toggleList();
  if (!isNaming && !box.value) correcting = null;
  nameClass(false);
}

const COMMANDS = { s: "skip", u: "undo", c: "new", l: "list", d: "download" };

// What a key does, if anything. With Alt, a letter goes by its place, since a Mac changes it.
function actionOf(event) {
  const inBox = event.target instanceof HTMLInputElement;
  const key = event.altKey ? event.code.replace("Key", "").toLowerCase() : event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey) {
    const isUndo = key === "z" && !event.shiftKey && !(inBox && event.target.value);
    return isUndo ? undo : null;
  }
  if (event.key === "Escape") return stepBack;
  if (Object.hasOwn(COMMANDS, key) && (event.altKey || !(inBox || (shownRow() && isTyping())))) {
    const control = element(COMMANDS[key]);
    return () => control.hidden || control.click();
  }
  if (event.target === box) {
    if (key === "arrowdown" || key === "arrowup") return () => move(key === "arrowup" ? -1 : 1);
    return key === "enter" ? () => choices[chosen] && give(choices[chosen].name) : null;
  }
  if (inBox || event.altKey || !shownRow()) return null;
  if (isTyping()) {
    if (/^\S$/u.test(event.key)) box.focus(); // The letter then lands in the box.
    return null;
  }
  const sides = state.type === "noul" ? ["n", "y"] : [];
  const at = state.classes.findIndex((_, place) => [keyOf(place), sides[place]].includes(key));
  return at < 0 ? null : () => give(state.classes[at][0]);
}

document.addEventListener("keydown", (event) => {
  const action = state && !event.isComposing && actionOf(event);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || event.key.startsWith("Arrow")) action(); // A held key labels one row.
});
box.oninput = drawOptions;
element("filter").oninput = drawOwnLabels;
element("skip").onclick = () => give(null);
element("undo").onclick = undo;
element("new").onclick = () => nameClass(true);
element("list").onclick = toggleList;
window.addEventListener("focus", poll);
setInterval(poll, POLL_MILLISECONDS);
poll();
