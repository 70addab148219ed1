// A page of plain words, for where there is no picture to show yet.

const STYLE = `
  body { padding: 16px 24px; line-height: 1.5 }
  h1 { font-size: 1.25em; font-weight: 600; overflow-wrap: anywhere }
  p { white-space: pre-wrap; overflow-wrap: anywhere; max-width: 80ch }
  progress { width: 16em; accent-color: var(--vscode-progressBar-background) }`;

function escaped(text: string): string {
  return text.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

export function noticePage(heading: string, detail: string, busy = false): string {
  return `<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>${STYLE}</style></head>
<body><h1>${escaped(heading)}</h1><p>${escaped(detail)}</p>${busy ? "<progress></progress>" : ""}</body></html>`;
}
