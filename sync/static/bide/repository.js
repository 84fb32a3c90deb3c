// Follows a repository's sync until it is over.
import { follow } from "./live.js";

const live = document.getElementById("live");
follow(live, location.pathname, (page) => {
  const latest = new DOMParser().parseFromString(page, "text/html").getElementById("live");
  const goesOn = "changing" in latest.dataset;
  if (latest.innerHTML !== live.innerHTML) live.replaceChildren(...latest.childNodes);
  return goesOn;
});
