addEventListener("DOMContentLoaded", () => {
  const stale = document.getElementById("stale"), calm = document.getElementById("calm");
  if (stale && Date.now() > Date.parse(stale.dataset.at)) {
    stale.hidden = false;
    calm?.remove();
  }
});
addEventListener("click", (event) => {
  const target = event.target.closest("a[href^='#']")?.getAttribute("href").slice(1);
  const section = target && document.getElementById(target);
  if (section) section.open = true;
});
