// Marks where two texts differ, word by word.

const PIECE = /[\p{L}\p{M}]{1,16}|\p{N}{1,16}|[^]/gu;
const INVISIBLE = /([\p{Z}\p{C}\p{Default_Ignorable_Code_Point}])/u;
const SIGNS = new Map([[" ", "·"], ["\n", "↵"], ["\t", "→"]]);
// Past this many pairs of pieces, all between the common start and the common end is marked.
const MOST_PAIRS = 16e6;

const codePoint = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;

// For each list, whether each of its pieces is outside their longest common subsequence.
function changedPieces(one, other) {
  let [start, end] = [0, 0];
  const shorter = Math.min(one.length, other.length);
  while (start < shorter && one[start] === other[start]) start++;
  while (start + end < shorter && one.at(-1 - end) === other.at(-1 - end)) end++;
  const changed = [one, other].map((pieces) => pieces.map((_, index) => index >= start && index < pieces.length - end));
  const [rows, width] = [one.length - start - end, other.length - start - end];
  if (rows * width > MOST_PAIRS) return changed;
  const lengths = Array.from({ length: rows + 1 }, () => new Uint16Array(width + 1));
  const isSame = (row, column) => one[start + row] === other[start + column];
  for (let row = rows - 1; row >= 0; row--) {
    for (let column = width - 1; column >= 0; column--) {
      lengths[row][column] = isSame(row, column) ? lengths[row + 1][column + 1] + 1 : Math.max(lengths[row + 1][column], lengths[row][column + 1]);
    }
  }
  for (let row = 0, column = 0; row < rows && column < width;) {
    if (isSame(row, column)) changed[0][start + row++] = changed[1][start + column++] = false;
    else if (lengths[row + 1][column] >= lengths[row][column + 1]) row++;
    else column++;
  }
  return changed;
}

// The signs are drawn by the style sheet, so that a copy has the text as it is.
function marked(tag, text) {
  const hasWords = /[\p{L}\p{N}] +[\p{L}\p{N}]/u.test(text);
  const parts = text.split(INVISIBLE).map((part, index) => {
    if (index % 2 === 0 || (hasWords && part === " ")) return part;
    const sign = el("span", { className: part === " " ? "sign space" : "sign" }, part);
    sign.dataset.sign = SIGNS.get(part) ?? codePoint(part);
    return sign;
  });
  // Letters of two alphabets can look the same.
  const unusual = [...new Set(text.match(/\P{ASCII}/gu))].slice(0, 8);
  return el(tag, { title: unusual.map((character) => `${character} ${codePoint(character)}`).join(", ") }, parts);
}

// The first text with <del> around what only it has, and the second with <ins>.
function differences(...texts) {
  const pieces = texts.map((text) => text.match(PIECE) ?? []);
  return changedPieces(...pieces).map((changed, side) => {
    const runs = [];
    pieces[side].forEach((piece, index) => {
      // One mark reads better than two with a space between them.
      changed[index] ||= piece === " " && Boolean(changed[index - 1] && changed[index + 1]);
      if (index && changed[index] === changed[index - 1]) runs.at(-1).text += piece;
      else runs.push({ text: piece, isChanged: changed[index] });
    });
    return runs.map(({ text, isChanged }) => isChanged ? marked(side ? "ins" : "del", text) : text);
  });
}

// Two long texts side by side, each scrolled to its first difference.
function sideBySide(titles, texts) {
  return differences(...texts).map((parts, side) => titled(titles[side], atFirstMark(pre(parts))));
}

function atFirstMark(block) {
  requestAnimationFrame(() => { block.scrollTop = (block.querySelector("del, ins")?.offsetTop ?? 0) - 60; });
  return block;
}
