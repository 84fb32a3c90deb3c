// Forms work without this. It refuses a large file before it is sent, and stores one at once for the draft.
const inputs = [...document.querySelectorAll("input[type=file][data-limit]")];

function complain(input, text) {
  const notes = document.getElementById(input.getAttribute("aria-describedby"));
  notes.querySelector(".error")?.remove();
  input.removeAttribute("aria-invalid");
  if (!text) return;
  notes.append(Object.assign(document.createElement("p"), { className: "error", role: "alert", textContent: text }));
  input.setAttribute("aria-invalid", "true");
  input.value = "";
}

// If this fails, the file stays in its input, and is sent with the form.
async function store(input, file, address) {
  const body = new FormData();
  body.append("csrfmiddlewaretoken", input.form.elements.csrfmiddlewaretoken.value);
  body.append("file", file);
  const response = await fetch(address, { method: "POST", body });
  const answer = await response.json();
  if (input.files[0] !== file) return;
  if (response.status === 422) return complain(input, answer.detail);
  if (!response.ok) return;
  const kept = input.parentElement.querySelector(".kept");
  kept.querySelector("bdi").textContent = answer.name;
  kept.hidden = false;
  Object.assign(input.nextElementSibling, { value: answer.id, disabled: false });
  input.value = "";
  input.nextElementSibling.dispatchEvent(new Event("input", { bubbles: true }));
}

for (const input of inputs) {
  input.addEventListener("change", () => {
    const [file] = input.files;
    const total = inputs.reduce((sum, one) => sum + (one.files[0]?.size ?? 0), 0);
    if (file?.size > Number(input.dataset.limit)) return complain(input, input.dataset.tooLarge);
    if (total > Number(input.dataset.together)) return complain(input, input.dataset.tooMany);
    complain(input, "");
    const address = input.form.querySelector("[data-upload]")?.dataset.upload;
    if (file && address) store(input, file, address).catch(() => {});
  });
}
