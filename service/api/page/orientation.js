// Browsers differ in which formats they turn upright, and none reads XMP. The server turns them all.
// So a browser gets the file without its metadata, and the page does the turning.

const ORIENTATION_TAG = 0x112;
const WEBP_FLAGS = 20;
const WEBP_HAS_METADATA = 0b1100;

const lettersOf = (bytes, start, end) => new TextDecoder("latin1").decode(bytes.subarray(start, end));
const viewOf = (bytes) => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);

// Each of these yields the start and end of each block of EXIF or XMP, and the start of its content.
function* jpegMetadata(bytes) {
  for (let start = 2, end; bytes[start] === 0xff && bytes[start + 1] !== 0xda; start = end) {
    end = start + 2 + viewOf(bytes).getUint16(start + 2);
    if (bytes[start + 1] === 0xe1) yield [start, end, start + 4];
  }
}

function* pngMetadata(bytes) {
  for (let start = 8, end; start + 8 <= bytes.length; start = end) {
    end = start + 12 + viewOf(bytes).getUint32(start);
    if (["eXIf", "iTXt"].includes(lettersOf(bytes, start + 4, start + 8))) yield [start, end, start + 8];
  }
}

function* webpMetadata(bytes) {
  for (let start = 12, end; start + 8 <= bytes.length; start = end) {
    const length = viewOf(bytes).getUint32(start + 4, true);
    end = start + 8 + length + (length % 2);
    if (["EXIF", "XMP "].includes(lettersOf(bytes, start, start + 4))) yield [start, end, start + 8];
  }
}

function exifOrientation(content) {
  const tiff = content.subarray(lettersOf(content, 0, 4) === "Exif" ? 6 : 0);
  const [order, view] = [lettersOf(tiff, 0, 2), viewOf(tiff)];
  if (order !== "II" && order !== "MM") return undefined;
  const isLittle = order === "II";
  const table = view.getUint32(4, isLittle);
  for (let number = 0; number < view.getUint16(table, isLittle); number++) {
    const entry = table + 2 + 12 * number;
    if (view.getUint16(entry, isLittle) !== ORIENTATION_TAG) continue;
    const isLong = view.getUint16(entry + 2, isLittle) === 4;
    return isLong ? view.getUint32(entry + 8, isLittle) : view.getUint16(entry + 8, isLittle);
  }
  return undefined;
}

const xmpOrientation = (content) => Number(lettersOf(content).match(/tiff:Orientation(?:="|>)([0-9])/)?.[1]);

// Gives EXIF's number for the turn, and the pieces of a file that asks for none.
function withoutOrientation(bytes) {
  const asItIs = { orientation: 1, pieces: [bytes] };
  const isWebp = lettersOf(bytes, 8, 12) === "WEBP";
  const find = isWebp ? webpMetadata : lettersOf(bytes, 1, 4) === "PNG" ? pngMetadata : bytes[1] === 0xd8 && jpegMetadata;
  try {
    const blocks = find ? [...find(bytes)] : [];
    const contents = blocks.map(([, end, start]) => bytes.subarray(start, end));
    const orientation = [...contents.map(exifOrientation), ...contents.map(xmpOrientation)].find(Boolean);
    if (!(orientation > 1 && orientation <= 8)) return asItIs;
    const ends = [0, ...blocks.map(([, end]) => end)];
    const pieces = ends.map((end, number) => bytes.slice(end, blocks[number]?.[0]));
    if (isWebp) {
      viewOf(pieces[0]).setUint32(4, pieces.reduce((sum, piece) => sum + piece.length, -8), true);
      pieces[0][WEBP_FLAGS] &= ~WEBP_HAS_METADATA;
    }
    return { orientation, pieces };
  } catch (error) {
    // The metadata is cut short.
    if (error instanceof RangeError) return asItIs;
    throw error;
  }
}
