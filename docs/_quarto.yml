project:
  type: website
  render: ["*.md", "docs/*.md", "nbs/**/*.ipynb"]
  resources: [explorer.html]

website:
  title: evoke
  page-navigation: true
  navbar:
    left:
      - { text: Course, href: nbs/index.ipynb }
      - { text: Results, href: docs/results.md }
      - { text: Pictures, href: pictures.md }
      - { text: Explorer, href: explorer.html }
      - { text: API, href: api.md }
  sidebar:
    collapse-level: 1
    contents:
      - { section: The course, contents: [nbs/index.ipynb, "nbs/course/*.ipynb"] }
      - { section: Experiments, contents: "nbs/experiments/*.ipynb" }
      - { section: Manual, contents: "docs/*.md" }
      - { section: Interfaces and exercises, contents: "nbs/0*.ipynb" }
      - { section: The method, contents: "nbs/method/*.ipynb" }
      - { section: The model, contents: "nbs/model/*.ipynb" }
      - { section: The pocket model, contents: "nbs/pocket/*.ipynb" }
      - { section: ALFWorld, contents: "nbs/envs/alfworld/*.ipynb" }
      - { section: WebShop, contents: "nbs/envs/webshop/*.ipynb" }
      - { section: Search QA, contents: "nbs/envs/search/*.ipynb" }
      - { section: Your own environment, contents: "nbs/own/*.ipynb" }
      - { section: Studies, contents: "nbs/studies/*.ipynb" }
      - { section: Tables and figures, contents: "nbs/results/*.ipynb" }
      - { section: Speed, contents: "nbs/speed/*.ipynb" }
      - { section: Plumbing, contents: ["nbs/envs/*.ipynb", "nbs/runtime/*.ipynb", "nbs/cli/*.ipynb"] }

# Formulas are MathML and the theme has no web font, so the pages read offline.
format:
  html:
    theme: default
    css: docs/site.css
    toc: true
    code-overflow: wrap
    html-math-method: mathml
    grid: { body-width: 1000px }
