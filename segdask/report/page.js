const gallery = document.querySelector(".gallery");
const cards = [...gallery.children];
const control = (id) => document.getElementById(id);

function arrange() {
  const [key, sign] = control("order").value.split(" ");
  const value = (card) => (key in card.dataset ? sign * card.dataset[key] : Infinity);
  const wanted = control("class").value;
  gallery.append(...[...cards].sort((a, b) => value(a) - value(b) || 0));
  for (const card of cards) card.hidden = wanted !== "" && !card.dataset.classes.split(" ").includes(wanted);
}

control("order").addEventListener("change", arrange);
control("class").addEventListener("change", arrange);
control("fade").addEventListener("input", (event) => gallery.style.setProperty("--fade", event.target.value));
arrange();
