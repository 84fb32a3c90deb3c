// Follows a launch's output, and reloads the page when the launch's state changes.
import { follow } from "./live.js";

const card = document.getElementById("launch-output");
const log = card.querySelector("pre");
log.scrollTop = log.scrollHeight;
if (card.dataset.follow) {
  follow(card.parentElement.firstElementChild, card.dataset.follow, (answer) => {
    const latest = JSON.parse(answer);
    if (latest.state !== card.dataset.state) return location.reload();
    if (latest.text === log.textContent) return true;
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
    log.textContent = latest.text;
    card.querySelector(".bide-note").textContent = latest.note;
    if (atEnd) log.scrollTop = log.scrollHeight;
    return true;
  });
}
