// On every page of the admin.
(() => {
  // The server writes times in this zone. A page that was drawn before it knew the zone is drawn again.
  const cookie = `bide_zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}`;
  const isSaved = () => document.cookie.split("; ").includes(cookie);
  const wasSaved = isSaved();
  document.cookie = `${cookie}; path=/; max-age=31536000; samesite=lax`;
  addEventListener("DOMContentLoaded", () => {
    const differs = Number(document.body.dataset.adminUtcOffset) !== -60 * new Date().getTimezoneOffset();
    if (!wasSaved && isSaved() && differs && document.querySelector("#main")) location.replace(location.href.split("#")[0]);
  });

  // A table may break a word only in a cell that has a very long one, or it would break short words first.
  addEventListener("DOMContentLoaded", () => {
    for (const cell of document.querySelectorAll("#main tbody :is(td, th)")) {
      cell.classList.toggle("bide-long", /\S{30}/.test(cell.textContent));
    }
  });

  // The server does a double click once too, but the browser would drop its first answer, such as a new key.
  let sentAt = -Infinity;
  for (const name of ["pageshow", "input"]) addEventListener(name, () => (sentAt = -Infinity));
  addEventListener("submit", (event) => {
    if (event.defaultPrevented || event.target.getAttribute("method") !== "post") return;
    if (event.timeStamp - sentAt < 3000) event.preventDefault();
    else sentAt = event.timeStamp;
  });
})();
