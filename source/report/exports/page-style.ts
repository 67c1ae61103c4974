export const pageStyle = `
:root {
	color-scheme: light dark;
	--page: #fff; --text: #1c2128; --faint: #59636e; --rule: #d8dee4; --card: #f6f8fa;
	--c0: #0969da; --c1: #c4530a; --c2: #1a7f37; --c3: #8250df; --c4: #0b7f86; --c5: #bf3989;
	--error: #cf222e; --warning: #9a6700;
}
@media (prefers-color-scheme: dark) {
	:root {
		--page: #11151b; --text: #e3e8ee; --faint: #98a3af; --rule: #303841; --card: #1a2028;
		--c0: #58a6ff; --c1: #f59a55; --c2: #56c46b; --c3: #bc8cff; --c4: #45c5cd; --c5: #f587c0;
		--error: #ff7b72; --warning: #dcae3c;
	}
}
body {
	margin: 0 auto; padding: 2rem 1.25rem 4rem; max-width: 76rem; overflow-wrap: anywhere;
	background: var(--page); color: var(--text); font: 15px/1.5 system-ui, sans-serif;
}
h1 { margin: 0 0 1rem; font-size: 1.45rem; }
h2 { margin: 2.2rem 0 .5rem; font-size: 1.1rem; }
h2 span, figcaption span, .note { color: var(--faint); font-weight: 400; }
.note { margin: .4rem 0; font-size: .9rem; }
.finding, .answer, .gate { margin: .6rem 0; padding: .55rem .9rem; border-left: 4px solid var(--c0); background: var(--card); }
section > .answer { margin-top: 2.2rem; }
.answer + h2 { margin-top: 1rem; }
.answer p { margin: .15rem 0; }
.headline, .gate { font-size: 1.1rem; font-weight: 600; }
section .headline { font-size: 1rem; }
.answer.good, .gate.pass { border-color: var(--c2); }
.finding.warning, .answer.warning, .gate.warning { border-color: var(--warning); }
.finding.error, .answer.bad, .gate.error { border-color: var(--error); }
td.good { color: var(--c2); } td.warning { color: var(--warning); } td.bad { color: var(--error); }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .3rem 1.2rem; margin: .5rem 0; }
dt { grid-column: 1; font-weight: 600; }
dd { grid-column: 2; margin: 0; }
pre { margin: .5rem 0; padding: .55rem .9rem; border-radius: 6px; background: var(--card); font-size: .85rem; white-space: pre-wrap; }
/* A shade at the right edge shows that a table goes on. The cover, which scrolls with the table, hides it at the end. */
.table {
	overflow-x: auto; margin-top: .6rem;
	background: linear-gradient(var(--page) 0 0) right / 1.5rem 100% no-repeat local,
		linear-gradient(to left, rgb(128 128 128 / 45%), transparent) right / .7rem 100% no-repeat;
}
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal; }
th, td { padding: .28rem .6rem; border-bottom: 1px solid var(--rule); text-align: left; }
th { color: var(--faint); font-size: .85rem; font-weight: 500; }
.right { text-align: right; }
td { white-space: nowrap; }
td.prose { min-width: 10rem; white-space: normal; }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(22rem, 100%), 1fr)); gap: 1rem; margin-top: 1.2rem; }
figure { margin: 0; padding: .8rem; border: 1px solid var(--rule); border-radius: 8px; break-inside: avoid; }
figcaption { margin-bottom: .4rem; font-weight: 600; }
figcaption span { display: block; font-size: .85rem; }
svg { overflow: visible; }
svg text { fill: var(--faint); font-size: 13px; }
.grid { stroke: var(--rule); }
.line { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round; }
circle { fill: currentColor; }
.reference { color: var(--faint); stroke-linecap: round; }
.highlighted .line { stroke-width: 3; }
.dimmed { opacity: .55; } .dimmed .line { stroke-width: 1.5; }
.predicted { opacity: .6; }
.limit { color: var(--warning); stroke-dasharray: 6 4; }
.event { color: var(--c3); stroke-dasharray: 2 3; } .event text { fill: currentColor; font-weight: 600; }
.limit .line, .event .line { stroke-width: 1.5; }
.series-0 { color: var(--c0); } .series-1 { color: var(--c1); } .series-2 { color: var(--c2); }
.series-3 { color: var(--c3); } .series-4 { color: var(--c4); } .series-5 { color: var(--c5); }
.legend { display: flex; flex-wrap: wrap; gap: .1rem 1rem; margin: .3rem 0 0; padding: 0; list-style: none; font-size: .85rem; }
.legend svg { width: 28px; height: 8px; margin-right: .4rem; }
@media (max-width: 34rem) {
	body { padding: 1.2rem .8rem 3rem; }
	table { font-size: .85rem; }
	th, td { padding: .28rem .4rem; }
	td:first-child { position: sticky; left: 0; min-width: 4.5rem; background: var(--page); white-space: normal; }
	dl { display: block; } dt { margin-top: .6rem; }
}
`;
