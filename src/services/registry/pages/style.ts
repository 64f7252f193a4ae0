export const STYLE = `
:root {
  color-scheme: light dark;
  --page: #f7f7f5; --card: #fff; --text: #1c2127; --soft: #565f6b; --line: #d9dce1; --code: #eef0f3;
  --link: #0b57c2; --on-link: #fff;
  --good: #14632f; --good-fill: #e1f4e6; --warn: #744b00; --warn-fill: #fdf0cf; --bad: #a3161d; --bad-fill: #fde6e6;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #111418; --card: #1a1e24; --text: #e6e9ed; --soft: #a3acb8; --line: #343b45; --code: #262c35;
    --link: #86b7ff; --on-link: #0c1626;
    --good: #8fdca6; --good-fill: #16301f; --warn: #f2cd7a; --warn-fill: #382c10; --bad: #ffa9a9; --bad-fill: #40191b;
  }
}
* { box-sizing: border-box; }
body { margin: 0; background: var(--page); color: var(--text); font: 1rem/1.5 system-ui, sans-serif; overflow-wrap: anywhere; }
header { background: var(--card); border-bottom: 1px solid var(--line); }
header > div, main, footer { max-width: 64rem; margin: 0 auto; padding: 1rem; }
header > div { display: flex; flex-wrap: wrap; gap: .75rem 2rem; align-items: center; justify-content: space-between; }
header a { color: var(--text); font-weight: 700; font-size: 1.125rem; text-decoration: none; }
form { display: flex; gap: .5rem; flex: 0 1 28rem; }
input, button { font: inherit; padding: .45rem .8rem; border-radius: .4rem; }
input { flex: 1; min-width: 0; border: 1px solid var(--soft); background: var(--page); color: inherit; }
button { border: 0; background: var(--link); color: var(--on-link); font-weight: 600; cursor: pointer; white-space: nowrap; }
a { color: var(--link); }
:focus-visible { outline: 2px solid var(--link); outline-offset: 2px; }
h1 { font-size: 1.6rem; line-height: 1.25; margin: .75rem 0 .25rem; }
h2 { font-size: 1.1rem; margin: 0 0 .5rem; }
h3 { font-size: 1rem; margin: 0; }
p { margin: .25rem 0; }
code, pre { font: .875rem/1.5 ui-monospace, monospace; }
pre { margin: .5rem 0; padding: .6rem .8rem; border-radius: .4rem; background: var(--code); white-space: pre-wrap; }
.command { user-select: all; }
ul { margin: .25rem 0; padding-left: 1.25rem; }
.rows { list-style: none; margin: 0; padding: 0; }
.rows > li { padding: .75rem 0; border-top: 1px solid var(--line); }
.rows > li:first-child { border-top: 0; padding-top: .25rem; }
.rows > li:last-child { padding-bottom: 0; }
.card { margin-top: 1rem; padding: 1rem 1.25rem; background: var(--card); border: 1px solid var(--line); border-radius: .6rem; }
.columns { display: grid; gap: 0 1rem; grid-template-columns: minmax(0, 1fr); }
@media (min-width: 52rem) { .columns { grid-template-columns: minmax(0, 1fr) 19rem; } }
.soft, footer, dt { color: var(--soft); font-weight: 400; }
footer, dt, .small { font-size: .875rem; }
dl { margin: 0; } dd { margin: 0 0 .6rem; }
blockquote { margin: .4rem 0; padding-left: .75rem; border-left: 3px solid var(--line); overflow: hidden; }
.text { white-space: pre-wrap; }
.badge { display: inline-block; padding: 0 .55rem; border-radius: 1rem; background: var(--code); font-size: .8rem; font-weight: 600; vertical-align: .1em; }
.low, .narrowed { color: var(--good); background: var(--good-fill); }
.medium, .deprecated, .changed { color: var(--warn); background: var(--warn-fill); }
.high, .revoked, .widened { color: var(--bad); background: var(--bad-fill); }
.notice { margin: 1rem 0; padding: .75rem 1.25rem; border-radius: .6rem; border: 1px solid; }
.wide { color: var(--bad); font-weight: 600; }
`;
