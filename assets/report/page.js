// Reads out the values under the pointer. The page is complete without it.
function size(bytes) {
  const unit = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** unit).toFixed(unit > 1 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][unit]}`;
}

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

for (const plot of document.querySelectorAll(".plot")) {
  const { ends: [from, to], unit, traces } = JSON.parse(plot.querySelector("script").textContent);
  const cursor = element("div", "cursor");
  plot.addEventListener("pointerleave", () => cursor.remove());
  plot.addEventListener("pointermove", (event) => {
    const box = plot.getBoundingClientRect();
    const share = Math.min(1, Math.max(0, (event.clientX - box.left) / box.width));
    const at = from + share * (to - from);
    const clock = () => new Date(at * 1000).toISOString().replace("T", " ").slice(0, to - from < 60 ? 21 : 19);
    const rows = traces.map(([name, tone, values]) => {
      const value = values[Math.round(share * (values.length - 1))];
      return element("p", tone, element("i", ""), `${name} `, element("b", "", value === null ? "n/a" : size(value)));
    });
    cursor.replaceChildren(element("div", "", unit ? `${unit} ${Math.round(at)}` : clock(), ...rows));
    cursor.style.left = `${share * 100}%`;
    cursor.classList.toggle("late", share > 0.6);
    plot.append(cursor);
  });
}
