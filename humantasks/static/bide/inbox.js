// Every page works without this. It adds local times, drafts that save themselves, and keys.
const all = (selector) => [...document.querySelectorAll(selector)];

const local = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
for (const time of all("time")) {
  time.title = time.textContent;
  time.textContent = local.format(new Date(time.dateTime));
}
for (const input of all("input[name=zone]")) input.value = local.resolvedOptions().timeZone;

for (const form of all("form[data-draft]")) {
  const note = form.querySelector("[data-saved]");
  let unsaved = false;
  let timer;
  let saving = Promise.resolve();

  async function save(keepalive) {
    if (!unsaved) return;
    unsaved = false;
    const body = new URLSearchParams(new FormData(form));
    const response = await fetch(form.dataset.draft, { method: "POST", body, keepalive }).catch(() => null);
    unsaved ||= !response?.ok;
    const reason = response?.headers.get("Content-Type")?.startsWith("text/plain") ? await response.text() : "";
    note.textContent = response?.ok ? "Draft saved. Only you can see it." : `Draft not saved. ${reason}`;
  }

  form.addEventListener("input", () => {
    unsaved = true;
    note.textContent = "";
    clearTimeout(timer);
    // One at a time, so that an older draft cannot overtake a newer one.
    timer = setTimeout(() => (saving = saving.then(() => save(false))), 600);
  });
  form.addEventListener("submit", () => (unsaved = false));
  addEventListener("pagehide", () => save(true));
}

const boxes = all(".tasks input[type=checkbox]");
for (const box of all("[data-all]")) {
  box.parentElement.hidden = false;
  box.addEventListener("change", () => boxes.forEach((one) => (one.checked = box.checked)));
}

for (const hint of all(".keys")) {
  hint.hidden = false;
  const rows = all(".tasks li:has(a)");
  addEventListener("keydown", (event) => {
    const typing = event.target.matches("input:not([type=checkbox]), textarea, select");
    if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
    const at = rows.findIndex((row) => row.contains(document.activeElement));
    if (event.key === "j") rows[at + 1]?.querySelector("a").focus();
    else if (event.key === "k") rows[at - 1]?.querySelector("a").focus();
    else if (event.key === "x") rows[at]?.querySelector("input")?.click();
    else if (event.key === "/") document.querySelector("input[type=search]").focus();
    else return;
    event.preventDefault();
  });
}
