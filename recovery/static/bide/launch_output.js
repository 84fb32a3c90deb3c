// Follows a launch's output, and reloads the page when the launch's state changes.
(async () => {
  const card = document.getElementById("launch-output");
  const log = card.querySelector("pre");
  log.scrollTop = log.scrollHeight;
  while (card.dataset.follow) {
    await new Promise((resume) => setTimeout(resume, 1500));
    if (document.hidden) continue;
    const latest = await fetch(card.dataset.follow).then((answer) => answer.json()).catch(() => null);
    if (!latest) continue; // as during a deploy
    if (latest.state !== card.dataset.state) return location.reload();
    if (latest.text === log.textContent) continue;
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
    log.textContent = latest.text;
    card.querySelector(".bide-note").textContent = latest.note;
    if (atEnd) log.scrollTop = log.scrollHeight;
  }
})();
