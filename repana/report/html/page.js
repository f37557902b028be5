// The page's behaviour: figures are drawn when they come into view, and links open the figure that they point to.
(() => {
  const nearView = new IntersectionObserver(entries => {
    for (const {target, isIntersecting} of entries) {
      if (isIntersecting && target.checkVisibility?.() !== false) {
        nearView.unobserve(target);
        showScene(target);
      }
    }
  }, {rootMargin: "400px"});
  const watch = root => root.querySelectorAll(".scene[data-scene]").forEach(scene => {
    nearView.unobserve(scene);
    nearView.observe(scene);
  });
  watch(document);
  document.addEventListener("toggle", event => watch(event.target), true);
  addEventListener("beforeprint", () => document.querySelectorAll("[open] > figure > .scene").forEach(showScene));

  // In a notebook the page has no address, so the browser would follow these links to the notebook's own.
  for (const link of document.querySelectorAll('a[href^="#"]')) {
    link.addEventListener("click", event => {
      event.preventDefault();
      const target = document.getElementById(link.getAttribute("href").slice(1));
      target.open = true;
      target.scrollIntoView();
    });
  }
  for (const link of location.protocol === "about:" ? document.querySelectorAll("a.file") : []) {
    link.replaceWith(link.download ? "" : link.getAttribute("href"));
  }

  for (const select of document.querySelectorAll("select[data-switches]")) {
    select.addEventListener("change", () => [...select.options].forEach((option, index) => {
      document.getElementById(select.dataset.switches + index).hidden = !option.selected;
    }));
  }
})();
