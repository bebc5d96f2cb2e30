// From the file that a person gives to its bytes and an upright picture of it.

const LARGEST_FILE = 2 ** 30;
const PREVIEW_SIDE = 2560;
// By EXIF's orientation, about the picture's centre. The last four swap the sides.
const TURNS = {
  1: [1, 0, 0, 1], 2: [-1, 0, 0, 1], 3: [-1, 0, 0, -1], 4: [1, 0, 0, -1],
  5: [0, 1, 1, 0], 6: [0, 1, -1, 0], 7: [0, -1, -1, 0], 8: [0, -1, 1, 0],
};

// The bytes are copied, so that the file may be moved or changed afterwards.
async function readPhotograph(file) {
  const { name, size } = file;
  if (size > LARGEST_FILE) throw new Problem(`“${name}” is too large for this page. Choose a photograph.`);
  let bytes;
  try {
    bytes = new Uint8Array(await file.arrayBuffer());
  } catch {
    throw new Problem(`“${name}” cannot be read. It may have been moved or deleted, or be a folder. Choose a photograph.`);
  }
  if (!bytes.length) throw new Problem(`“${name}” is empty. Choose a photograph.`);
  return { name, content: new Blob([bytes]), preview: await previewOf(bytes) };
}

// Null if the browser does not know the format, which the server still may.
async function previewOf(bytes) {
  const { orientation, pieces } = withoutOrientation(bytes);
  const stored = await createImageBitmap(new Blob(pieces)).catch(() => null);
  if (!stored) return null;
  const [width, height] = orientation > 4 ? [stored.height, stored.width] : [stored.width, stored.height];
  const scale = Math.min(PREVIEW_SIDE / Math.max(width, height), 1);
  const canvas = document.createElement("canvas");
  Object.assign(canvas, { width: Math.ceil(width * scale), height: Math.ceil(height * scale) });
  const pen = canvas.getContext("2d");
  pen.imageSmoothingQuality = "high";
  pen.translate(canvas.width / 2, canvas.height / 2);
  pen.scale(canvas.width / width, canvas.height / height);
  pen.transform(...TURNS[orientation], 0, 0);
  pen.drawImage(stored, -stored.width / 2, -stored.height / 2);
  stored.close();
  return { canvas, width, height };
}
