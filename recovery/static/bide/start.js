// The list must never show one flow above the form that starts another.
const list = document.getElementById("chosen-flow");
const form = document.querySelector(".bide-start");
const match = () => form.toggleAttribute("hidden", list.value !== form.elements.flow.value);
list.addEventListener("change", match);
addEventListener("pageshow", match);
