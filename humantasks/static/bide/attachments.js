// Draws a task's PDFs with PDF.js. Only the pages near the view are drawn, so that a phone has the memory.
const section = document.querySelector(".attachments");
const settings = section.dataset;
const ZOOMS = [1, 1.5, 2, 3, 4];
const MOST_PIXELS = 12e6; // iOS leaves a larger canvas blank

function say(figure, text, isFault = true) {
  const notice = figure.querySelector(".notice");
  Object.assign(notice, { textContent: text, hidden: !text });
  notice.classList.toggle("warm", isFault);
}

async function draw(pdfjs, pdf, sheet) {
  const width = sheet.clientWidth;
  if (!width || sheet.drawnAt === width) return;
  sheet.drawnAt = width;
  const page = await pdf.getPage(sheet.number);
  const whole = page.getViewport({ scale: 1 });
  const viewport = page.getViewport({ scale: width / whole.width });
  sheet.style.aspectRatio = whole.width / whole.height;
  // Twice the screen's own density at least, for small print and for pinching.
  const density = Math.min(Math.max(devicePixelRatio, 2), Math.sqrt(MOST_PIXELS / (width * viewport.height)));
  const canvas = document.createElement("canvas");
  Object.assign(canvas, { width: width * density, height: viewport.height * density });
  await page.render({ canvas, viewport, transform: [density, 0, 0, density, 0, 0] }).promise;
  const container = Object.assign(document.createElement("div"), { className: "pdf-text" });
  container.style.setProperty("--total-scale-factor", viewport.scale * page.userUnit);
  await new pdfjs.TextLayer({ textContentSource: page.streamTextContent(), container, viewport }).render();
  if (sheet.drawnAt === width) sheet.replaceChildren(canvas, container);
}

async function open(figure) {
  const response = await fetch(figure.dataset.pdf).catch(() => null);
  if (!response?.ok || response.redirected) {
    return say(figure, response?.status === 409 ? await response.text() : settings.missing);
  }
  const pdfjs = await import(settings.library);
  const folder = new URL(".", new URL(settings.library, location)).href;
  pdfjs.GlobalWorkerOptions.workerSrc = settings.worker;
  const pdf = await pdfjs.getDocument({
    data: await response.arrayBuffer(),
    // The content security policy allows neither eval nor WebAssembly.
    isEvalSupported: false,
    useWasm: false,
    wasmUrl: folder,
    standardFontDataUrl: `${folder}standard_fonts/`,
    useSystemFonts: false,
  }).promise;
  const first = (await pdf.getPage(1)).getViewport({ scale: 1 });
  const pages = figure.querySelector(".pdf-pages");
  const near = new Set();
  const refresh = () => near.forEach((sheet) => draw(pdfjs, pdf, sheet).catch(() => say(figure, settings.damaged)));
  const observer = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting) near.add(target);
      else if (near.delete(target)) Object.assign(target, { drawnAt: 0, textContent: "" });
    }
    refresh();
  }, { root: pages, rootMargin: "150%" });

  for (let number = 1; number <= pdf.numPages; number++) {
    const sheet = Object.assign(document.createElement("div"), { className: "pdf-page", role: "group", number });
    sheet.ariaLabel = settings.page.replace("{number}", number).replace("{count}", pdf.numPages);
    sheet.style.aspectRatio = first.width / first.height;
    observer.observe(pages.appendChild(sheet));
  }
  say(figure, "");
  pages.hidden = figure.querySelector(".zoom").hidden = false;

  let timer;
  new ResizeObserver(() => {
    clearTimeout(timer);
    timer = setTimeout(refresh, 150);
  }).observe(pages.firstChild);

  // A phone shows no scroll bar, so nothing else would say that there are more pages.
  const count = figure.querySelector(".zoom span");
  const showPlace = () => {
    const middle = pages.getBoundingClientRect().top + pages.clientHeight / 2;
    const sheets = [...pages.children];
    count.textContent = (sheets.find((one) => one.getBoundingClientRect().bottom > middle) ?? sheets[0]).ariaLabel;
  };
  pages.addEventListener("scroll", showPlace, { passive: true });
  showPlace();

  let step = 0;
  for (const button of figure.querySelectorAll("[data-zoom]")) {
    button.addEventListener("click", () => {
      const [before, top] = [ZOOMS[step], pages.scrollTop];
      step = Math.min(Math.max(step + Number(button.dataset.zoom), 0), ZOOMS.length - 1);
      pages.style.setProperty("--zoom", ZOOMS[step]);
      pages.scrollTop = (top * ZOOMS[step]) / before;
    });
  }
}

for (const image of section.querySelectorAll("img")) {
  const fail = () => {
    image.parentElement.hidden = true;
    say(image.closest("figure"), settings.damaged);
  };
  image.addEventListener("error", fail);
  if (image.complete && !image.naturalWidth) fail();
}

// One after another, since a task can have fifty.
const figures = section.querySelectorAll("[data-pdf]");
figures.forEach((figure) => say(figure, settings.loading, false));
for (const figure of figures) {
  await open(figure).catch((error) => say(figure, error.name === "PasswordException" ? settings.locked : settings.damaged));
}
