const gallery = document.querySelector(".gallery");
const cards = [...gallery.children];
const control = (id) => document.getElementById(id);

function sortCards() {
  // An order is the name of a card's number, and 1 for rising or -1 for falling.
  const [key, sign] = control("order").value.split(" ");
  const value = (card) => (key in card.dataset ? sign * card.dataset[key] : Infinity);
  // Two cards without the number differ by NaN, and keep their order.
  const sorted = [...cards].sort((a, b) => value(a) - value(b) || 0);
  gallery.append(...sorted);
}

function filterCards() {
  const wanted = control("class").value;
  for (const card of cards) {
    const classes = card.dataset.classes.split(" ");
    card.hidden = wanted !== "" && !classes.includes(wanted);
  }
}

control("order").addEventListener("change", sortCards);
control("class").addEventListener("change", filterCards);
control("fade").addEventListener("input", (event) => {
  gallery.style.setProperty("--fade", event.target.value);
});
sortCards();
filterCards();
