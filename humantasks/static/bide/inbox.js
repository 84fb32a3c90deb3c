// Every page works without this. It adds local times, drafts that save themselves, a live search and keys.
const all = (selector) => [...document.querySelectorAll(selector)];

// The page's language, in the browser's own variant of it if there is one, such as en-GB.
const language = document.documentElement.lang;
const variant = navigator.languages.find((one) => one.toLowerCase().startsWith(`${language}-`));
const local = new Intl.DateTimeFormat(variant?.split("@")[0] ?? language, { dateStyle: "medium", timeStyle: "short" });
for (const time of all("time")) {
  time.title = time.textContent;
  time.textContent = local.format(new Date(time.dateTime));
}
const zone = local.resolvedOptions().timeZone;
for (const input of all("input[name=zone]")) input.value = zone;
document.cookie = `bide_zone=${zone}; path=/; max-age=31536000; samesite=lax`;

// A reload would otherwise post the old values again, in place of loading the draft.
if (all("form[data-posted]").length) history.replaceState(null, "", location.href);

for (const form of all("form[data-draft]")) {
  const note = form.querySelector("[data-saved]") ?? document.createElement("span");
  let unsaved = false;
  let sending = 0;
  let timer;
  let saving = Promise.resolve();

  async function save(keepalive) {
    if (!unsaved) return;
    unsaved = false;
    sending++;
    const body = new URLSearchParams([...new FormData(form)].filter(([, value]) => typeof value === "string"));
    const signal = AbortSignal.timeout(10_000);
    const response = await fetch(form.dataset.draft, { method: "POST", body, keepalive, signal }).catch(() => null);
    sending--;
    if (response?.ok) {
      if (!unsaved) note.textContent = form.dataset.textSaved;
      return;
    }
    unsaved = true;
    let reason = response?.status === 403 ? form.dataset.textSignedOut : "";
    if (response?.headers.get("Content-Type")?.startsWith("text/plain")) reason = await response.text();
    note.textContent = `${form.dataset.textUnsaved} ${reason}`;
  }

  // One at a time, so that an older draft cannot overtake a newer one.
  function flush() {
    clearTimeout(timer);
    return (saving = saving.then(() => save(false)));
  }

  form.querySelector(".answer").addEventListener("input", (event) => {
    if (event.target.type === "file") return;
    unsaved = true;
    note.textContent = "";
    clearTimeout(timer);
    timer = setTimeout(flush, 600);
  });

  // Leaving waits for the draft. This form's own buttons carry it, so they wait only for one on its way.
  let flushed = false;
  function leaveAfterSaving(event, leave) {
    if (flushed || !(unsaved || sending)) return;
    event.preventDefault();
    // From a timer, since a form cannot be submitted while its last submit event is being handled.
    flush().then(() =>
      setTimeout(() => {
        flushed = true;
        leave();
        flushed = false;
      }),
    );
  }
  document.addEventListener("submit", (event) => {
    if (event.target === form) unsaved = false;
    leaveAfterSaving(event, () => event.target.requestSubmit(event.submitter));
  });
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href]:not([target], [download], [href^='#'])");
    if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) leaveAfterSaving(event, () => link.click());
  });
  addEventListener("pagehide", () => void save(true));
  // A reload could otherwise load the older draft before the newer one has arrived.
  addEventListener("beforeunload", (event) => {
    if (!flushed && (unsaved || sending)) event.preventDefault();
    save(true);
  });
}

// A form that has no draft asks before what was typed in it is left.
for (const form of all("form[data-no-draft]")) {
  let typed = form.dataset.noDraft === "typed";
  form.addEventListener("input", () => (typed = true));
  form.addEventListener("submit", () => (typed = false));
  addEventListener("beforeunload", (event) => void (typed && event.preventDefault()));
}

// A second tap is ignored, until it is plain that the first led nowhere.
let sentAt = -Infinity;
addEventListener("pageshow", () => (sentAt = -Infinity));
addEventListener("submit", (event) => {
  if (event.defaultPrevented || event.target.getAttribute("method") !== "post") return;
  if (event.timeStamp - sentAt < 3000) event.preventDefault();
  else sentAt = event.timeStamp;
});

for (const box of all("[data-find]")) {
  const list = box.closest("fieldset").querySelector(".people");
  let timer;
  let latest = 0;
  let searched = false;
  const failed = Object.assign(document.createElement("p"), { role: "alert", textContent: box.dataset.textFailed });

  async function search() {
    const asked = ++latest;
    const query = new URLSearchParams({ find: box.dataset.find, words: box.value.split(",").at(-1) });
    for (const tick of list.querySelectorAll("[type=checkbox]:checked")) query.append(tick.name, tick.value);
    const response = await fetch(`${location.pathname}?${query}`, { redirect: "error" }).catch(() => null);
    const html = response?.ok && (await response.text());
    if (asked !== latest) return;
    if (html) list.innerHTML = html;
    else list.prepend(failed);
  }

  box.nextElementSibling.hidden = true;
  box.addEventListener("input", () => {
    searched = true;
    clearTimeout(timer);
    timer = setTimeout(search, 200);
  });
  // The words that found somebody are not themselves a name.
  list.addEventListener("change", () => {
    clearTimeout(timer);
    latest++;
    if (searched && !box.value.split(",").at(-1).includes("@")) box.value = box.value.split(",").slice(0, -1).join(",");
    searched = false;
  });
}

for (const side of all(".side")) {
  const open = side.querySelector(".tasks li:has([aria-current])");
  if (open) side.scrollTop = open.offsetTop - side.clientHeight / 2;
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
