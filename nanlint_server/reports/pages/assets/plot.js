// The marks of a plot are too small to aim at, so the pointer takes the nearest. Arrow keys step through them.

const REACH = 30;
const tooltip = make("div", "tooltip");
tooltip.hidden = true;
document.body.append(tooltip);

// A mark is an element of its own, or one of the pieces of a merged path.
function marksOf(element) {
  const { spot, spots } = element.dataset;
  if (spot) return [{ spot, x: +element.getAttribute("x"), y: +element.getAttribute("y") }];
  const numbers = spots.split(" ");
  const starts = [...element.getAttribute("d").matchAll(/M([\d.]+) ([\d.]+)/g)];
  return starts.map(([, x, y], at) => ({ spot: numbers[at], x: +x, y: +y }));
}

for (const plot of document.querySelectorAll("svg.plot")) {
  const cursor = document.createElementNS(plot.namespaceURI, "circle");
  cursor.setAttribute("class", "cursor");
  plot.append(cursor);
  let marks, current;

  const allMarks = () =>
    (marks ??= [...plot.querySelectorAll("[data-spot], [data-spots]")].flatMap(marksOf).sort((a, b) => a.x - b.x));

  const nearest = (event) => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(plot.getScreenCTM().inverse());
    const distance = (mark) => Math.hypot(mark.x - at.x, mark.y - at.y);
    // A pixel holds many ops of a large model, and the blamed one must not be lost among them.
    const [blamed] = [...plot.querySelectorAll(".blamed use")].flatMap(marksOf);
    if (blamed && distance(blamed) < 5) return blamed;
    const best = allMarks().reduce((a, b) => (distance(b) < distance(a) ? b : a));
    return distance(best) < REACH ? best : undefined;
  };

  const point = (mark) => {
    current = mark;
    tooltip.hidden = !mark;
    cursor.setAttribute("r", mark ? 7 : 0);
    if (!mark) return;
    cursor.setAttribute("cx", mark.x);
    cursor.setAttribute("cy", mark.y);
    const { title, facts } = spotOf(plot, mark.spot);
    tooltip.replaceChildren(make("b", "", title), ...facts.slice(0, 2).map(paragraph));
    const { x, y } = new DOMPoint(mark.x, mark.y).matrixTransform(plot.getScreenCTM());
    tooltip.style.left = 0;
    const { width, height } = tooltip.getBoundingClientRect();
    tooltip.style.left = `${Math.max(4, Math.min(x - width / 2, document.body.clientWidth - width - 4))}px`;
    tooltip.style.top = `${y > height + 20 ? y - height - 14 : y + 14}px`;
  };

  plot.addEventListener("pointermove", (event) => point(nearest(event)));
  plot.addEventListener("pointerleave", () => point());
  plot.addEventListener("blur", () => point());
  plot.addEventListener("click", (event) => {
    const mark = nearest(event);
    if (mark) choose(plot, mark.spot);
  });
  plot.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) {
      const ahead = allMarks().filter((mark) => !current || (mark.x - current.x) * step > 0);
      point(ahead.at(step > 0 ? 0 : -1) ?? current);
      event.preventDefault();
    } else if (event.key === "Enter" && current) {
      choose(plot, current.spot);
    }
  });
}
