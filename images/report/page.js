"use strict";
// The page is whole without this. It adds the copy buttons and the filter, and decides nothing:
// every verdict was worked out when the page was made.

const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

async function copy(code, button) {
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // A page served over plain HTTP has no clipboard.
    getSelection().selectAllChildren(code);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

let opener;

function followAddress() {
  const panel = document.getElementById(location.hash.slice(1));
  if (!panel?.matches(".panel")) return opener?.focus({ preventScroll: true });
  opener = panel.previousElementSibling;
  for (const entry of panel.querySelectorAll("dd")) {
    if (entry.querySelector("button")) continue;
    const button = element("button", { type: "button", textContent: "Copy" });
    button.title = `Copy: ${entry.previousElementSibling.textContent}`;
    button.onclick = () => copy(entry.querySelector("code"), button);
    entry.append(button);
  }
}

addEventListener("hashchange", followAddress);
addEventListener("keydown", (event) => {
  if (event.key === "Escape") document.querySelector(".panel:target .close")?.click();
});
followAddress();

function offerFilter(form, choices) {
  const [input, output] = [form.querySelector("input"), form.querySelector("output")];
  const keyOf = (text) => text.toLowerCase().replace(/\b(nvidia|tesla|geforce|0x|10de|standard)|[^a-z0-9]/g, "");
  // Where two names have one key, the first stands.
  const entries = choices.names.map(([name, kind, gpu]) => [keyOf(name), { name, kind, gpu }]);
  const known = new Map(entries.reverse().filter(([key]) => key));
  const tiles = [...document.querySelectorAll("[data-profile]")].map((tile) => {
    const plain = { grade: tile.dataset.grade };
    const note = tile.appendChild(element("small", { className: "fit", hidden: true }));
    return { tile, note, plain, remark: tile.nextElementSibling.querySelector(".for-machine") };
  });

  function advice(text) {
    const words = text.split(/[\s_-]+/).map(keyOf).filter(Boolean);
    const near = choices.names.map(([name]) => name).filter((name) => words.every((word) => keyOf(name).includes(word)));
    return words.length && near.length ? ` Try ${near.slice(0, 2).join(" or ")}.` : "";
  }

  function show() {
    const text = input.value.trim();
    const choice = known.get(keyOf(text));
    const kind = choice && choices.kinds[choice.kind];
    for (const { tile, note, plain, remark } of tiles) {
      const verdict = kind ? choices.verdicts[kind.verdicts[tile.dataset.profile]] : plain;
      const [sign, title] = choices.grades[verdict.grade];
      tile.dataset.grade = verdict.grade;
      tile.querySelector(".verdict i").textContent = sign;
      tile.querySelector(".verdict span").textContent = title;
      tile.querySelector(".facts").hidden = Boolean(verdict.note);
      Object.assign(note, { textContent: verdict.note ?? "", hidden: !verdict.note });
      // The open cell shows the pair's own grade, which may be better than that for this machine.
      Object.assign(remark, { textContent: `For ${choice?.name}: ${verdict.note}`, hidden: !verdict.note });
    }
    for (const count of document.querySelectorAll(".count")) {
      const grade = count.parentElement.dataset.grade;
      const { length } = document.querySelectorAll(`.tile[data-grade=${grade}]`);
      count.textContent = length;
      count.closest("li").hidden = !length && !count.closest(".levels");
    }
    if (kind) output.value = `${choice.name}${choice.gpu ? ` (${choice.gpu})` : ""}: ${kind.summary}`;
    else output.value = text && `“${text}” names no known GPU or instance type. Nothing is filtered.${advice(text)}`;
  }

  form.querySelector("datalist").append(...choices.names.map(([value]) => element("option", { value })));
  form.onsubmit = (event) => event.preventDefault();
  input.oninput = show;
  input.value = new URLSearchParams(location.search).get("gpu") ?? input.value;
  form.hidden = false;
  show();
}

const choices = document.getElementById("choices");
if (choices) offerFilter(document.getElementById("filter"), JSON.parse(choices.textContent));
