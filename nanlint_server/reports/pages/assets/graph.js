// Opens and closes folds. Each view is laid out already: its edges are an SVG, which lists its cards' places.

const SMALLEST_ZOOM = 0.68;

function fit(canvas) {
  const room = canvas.parentElement.clientWidth - 12;
  if (room <= 0) return;
  canvas.style.zoom = Math.max(SMALLEST_ZOOM, Math.min(1, room / parseFloat(canvas.style.width)));
}

function showView(canvas, number) {
  const cards = canvas.querySelector(".cards").children;
  const views = canvas.querySelectorAll(".edges");
  const old = canvas.querySelector(".edges:not([hidden])");
  old.toggleAttribute("hidden", true);
  for (const at in JSON.parse(old.dataset.places)) cards[at].hidden = true;
  const view = views[number];
  view.toggleAttribute("hidden", false);
  for (const [at, [left, top, width, height]] of Object.entries(JSON.parse(view.dataset.places))) {
    cards[at].style.cssText = `left:${left}px;top:${top}px;width:${width}px;height:${height}px`;
    cards[at].hidden = false;
  }
  canvas.style.width = `${view.getAttribute("width")}px`;
  canvas.style.height = `${view.getAttribute("height")}px`;
  fit(canvas);
}

const resized = new ResizeObserver((entries) =>
  // In the next frame, since the zoom changes the height of what is observed.
  requestAnimationFrame(() => entries.forEach((entry) => fit(entry.target.firstElementChild))),
);

for (const canvas of document.querySelectorAll(".canvas")) {
  fit(canvas);
  resized.observe(canvas.parentElement);
  canvas.addEventListener("click", (event) => {
    const button = event.target.closest("[data-view]");
    if (!button) return;
    // A fold's frame stands just before its card. Whichever takes the other's place stays under the pointer.
    const other = button.matches(".fold") ? button.previousElementSibling : button.parentElement.nextElementSibling;
    const top = button.getBoundingClientRect().top;
    showView(canvas, button.dataset.view);
    (other.querySelector("button") ?? other).focus({ preventScroll: true });
    scrollBy(0, other.getBoundingClientRect().top - top);
  });
}
