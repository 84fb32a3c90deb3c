// The list must never show one flow above the form that starts another.
const list = document.getElementById("chosen-flow");
const form = document.querySelector(".bide-start");
const match = () => form.toggleAttribute("hidden", list.value !== form.elements.flow.value);
list.addEventListener("change", match);
addEventListener("pageshow", match);

// Each of these opens an empty form. A page that answers a POST comes with `data-typed` set.
form.addEventListener("input", () => form.toggleAttribute("data-typed", true));
const askFirst = (event) => {
  if (!form.hasAttribute("data-typed")) return;
  if (confirm("Open an empty form? What you have typed here will be lost, with any key and labels.")) return;
  event.preventDefault();
  list.value = form.elements.flow.value;
  match();
};
list.form.addEventListener("submit", askFirst);
document.getElementById("other-way")?.addEventListener("click", askFirst);
