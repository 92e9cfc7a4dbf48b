"""Write the shipped table of Mars from JPL's DE421 ephemeris, which the skyfield-data package holds."""

from datetime import date, timedelta
from importlib.resources import files
from pathlib import Path

from skyfield.api import load, load_file

from interp_physics.data.ephemerides.read import MARS_TABLE

START = date(2020, 1, 1)
STEP = timedelta(days=20)
ROWS = 220  # twelve years, or about 270 model steps after the first perihelion


def write_table(path: Path) -> None:
    planets = load_file(str(files("skyfield_data") / "data" / "de421.bsp"))
    mars = planets["mars barycenter"] - planets["sun"]
    timescale = load.timescale()
    lines = [
        "# Mars from the Sun's centre: JPL DE421, ICRF axes, TDB. Written by scripts/make_mars_table.py.",
        "date,x_au,y_au,z_au,vx_au_per_day,vy_au_per_day,vz_au_per_day",
    ]
    for row in range(ROWS):
        day = START + row * STEP
        state = mars.at(timescale.tdb(day.year, day.month, day.day))
        values = [f"{x:.9f}" for x in state.position.au] + [f"{v:.11f}" for v in state.velocity.au_per_d]
        lines.append(",".join([day.isoformat(), *values]))
    planets.close()
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    write_table(MARS_TABLE)
