import nbclient
import nbformat
import pytest

from ec2_jax.data.video import encode_mp4
from tests.support import ROOT, environment, moving_square

SHOWS = {
    "quick_start": ["close the faucet: ", "data:video/mp4"],
    "emergent_language": ["window-open ", "image/png", "The target reversed"],
    "your_videos": ["Contact sheet", "clip 7", "Report: runs/my-model"],
}


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_at_the_smoke_preset(path, tmp_path):
    (tmp_path / "videos").mkdir()
    for index in range(8):
        (tmp_path / f"videos/clip {index}.mp4").write_bytes(encode_mp4(moving_square(index).frames, 10))
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    client = nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}})
    client.execute(env=environment(EC2_JAX_PRESET="smoke"))
    shown = str([cell.get("outputs") for cell in notebook.cells])
    assert [each for each in SHOWS[path.stem] if each not in shown] == []
