// Keeps a part of a page up to date, and says so above it when that stops working.
const SIGNED_OUT = "You have been signed out, so this page is out of date.";
const GONE = "This has been deleted, or you may no longer see it.";
const AWAY = "Bide does not answer, so this page may be out of date. It keeps trying.";

// `show` gets each answer's text, and returns whether to go on.
export async function follow(part, url, show) {
  const notice = Object.assign(document.createElement("p"), { className: "bide-notice", role: "alert" });
  const say = (text, ...more) => {
    if (notice.isConnected && notice.firstChild.data === text) return;
    notice.replaceChildren(text, ...more);
    part.before(notice);
  };
  for (;;) {
    await new Promise((resume) => setTimeout(resume, 1500));
    if (document.hidden) continue;
    const answer = await fetch(url, { redirect: "manual", signal: AbortSignal.timeout(10_000) }).catch(() => null);
    const text = answer?.ok ? await answer.text().catch(() => null) : null;
    if (answer?.type === "opaqueredirect") {
      const link = { href: location.pathname, className: "bide-link", textContent: "Sign in again" };
      return say(SIGNED_OUT, " ", Object.assign(document.createElement("a"), link));
    }
    if ([403, 404].includes(answer?.status)) return say(GONE);
    if (text === null) {
      say(AWAY);
      continue;
    }
    notice.remove();
    if (!show(text)) return;
  }
}
